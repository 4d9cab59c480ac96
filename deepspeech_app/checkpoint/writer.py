"""Writing in the background, with bounded memory and no failure swallowed."""

import logging
import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar

from deepspeech_app.errors import StoreUnavailableError

log = logging.getLogger(__name__)

Job = TypeVar("Job")

_PAUSE_SECONDS = 1.0  # between rounds of retries, each of which lasts a store's whole deadline


class BackgroundWriter(Generic[Job]):
    """Holds at most two jobs: the one being written, and the newest one waiting.

    A newer job makes a waiting one pointless, so it takes its place. That is how training
    outlives an outage, and catches up after it with a single write.
    """

    def __init__(self, write: Callable[[Job], None]) -> None:
        self._write = write
        self._changed = threading.Condition()
        self._waiting: Job | None = None
        self._spare: Job | None = None
        self._busy = False
        self._outage: StoreUnavailableError | None = None
        self._failure: BaseException | None = None
        self._closed = False

    def submit(self, make: Callable[[Job | None], Job]) -> None:
        """Queue `make(spare)`, where `spare` is a job whose memory may be used again."""
        with self._changed:
            self.raise_failure()
            spare, self._waiting, self._spare = self._waiting or self._spare, None, None
            self._waiting = make(spare)
            if not self._busy:
                self._busy = True
                threading.Thread(target=self._work, name="checkpoints", daemon=True).start()

    def raise_failure(self) -> None:
        if self._failure:
            raise self._failure

    def wait(self, in_a_hurry: Callable[[], object] = lambda: False) -> None:
        """Return once all is written. Outages are waited out, unless `in_a_hurry()`."""
        with self._changed:
            earlier = self._outage
            while self._busy:
                if self._outage and self._outage is not earlier and in_a_hurry():
                    raise self._outage
                self._changed.wait(0.05)
        self.raise_failure()

    def close(self) -> None:
        """Finish the write that is under way, and start no other."""
        self._closed = True
        with self._changed:
            self._changed.wait_for(lambda: not self._busy or self._outage)

    def _work(self) -> None:
        while job := self._take():
            try:
                self._write(job)
            except StoreUnavailableError as error:
                log.warning("%s The newest checkpoint is NOT saved yet; still trying.", error)
                with self._changed:
                    self._outage, self._waiting = error, self._waiting or job
                    self._changed.notify_all()
                time.sleep(_PAUSE_SECONDS)
            except BaseException as error:
                self._failure = error
            else:
                if self._outage:
                    log.warning("Checkpoints are being saved again.")
                with self._changed:
                    self._outage, self._spare = None, job

    def _take(self) -> Job | None:
        with self._changed:
            job = None if self._failure or self._closed else self._waiting
            self._waiting, self._busy = None, job is not None
            self._changed.notify_all()
            return job
