"""Dropping clients that hold a place in the queue and send next to nothing."""

import asyncio
import time

IDLE_SECONDS = 60.0


class Patience:
    """A client's deadline, which its data pushes back, to `IDLE_SECONDS` from now at most.

    A timeout for each message would not do, since an empty or tiny one would renew it.
    """

    def __init__(self) -> None:
        self._deadline = time.monotonic() + IDLE_SECONDS

    def extend(self, seconds: float) -> None:
        """Push the deadline back."""
        self._deadline = min(self._deadline + seconds, time.monotonic() + IDLE_SECONDS)

    def timeout(self) -> asyncio.Timeout:
        """A context that raises TimeoutError at the deadline."""
        left = self._deadline - time.monotonic()
        if left <= 0:  # asyncio would not notice, if another message is waiting already
            raise TimeoutError
        return asyncio.timeout(left)
