"""Saving in the background: copying the live state, and writing the copy while training goes on."""

import logging
import math
import threading
import time
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor

from deepspeech_app.errors import StoreUnavailableError, UserError
from deepspeech_app.tensors import gathered

log = logging.getLogger(__name__)

_PRIMITIVES = (type(None), bool, int, float, str)


def snapshot(live: Any, spare: Any = None) -> Any:
    """A deep copy on the CPU. It reuses the matching tensors of `spare`, an earlier snapshot.

    Filling memory that is already mapped is several times faster than allocating new memory.
    Sharded tensors are gathered one by one, which needs every rank.
    """
    if isinstance(live, Tensor):
        fits = isinstance(spare, Tensor) and (spare.shape, spare.dtype) == (live.shape, live.dtype)
        target = spare if fits else _empty_like(live)
        return target.copy_(gathered(live).detach())
    if isinstance(live, dict):
        spares = spare if isinstance(spare, dict) else {}
        return {snapshot(key): snapshot(value, spares.get(key)) for key, value in live.items()}
    if isinstance(live, list | tuple):
        copies = [snapshot(value) for value in live]
        return copies if isinstance(live, list) else tuple(copies)
    if type(live) not in _PRIMITIVES:
        # It could be written, but never read back.
        raise UserError(f"A checkpoint holds only tensors and plain values, not {type(live)}.")
    return live


def _empty_like(live: Tensor) -> Tensor:
    if not live.numel():
        return torch.empty(live.shape, dtype=live.dtype)
    # numpy asks for huge pages. Page faults on small ones would take longer than the copy.
    return torch.from_numpy(np.empty(live.nbytes, np.uint8)).view(live.dtype).view(live.shape)


def is_finite(tree: Any) -> bool:
    """Whether no tensor in a snapshot holds a NaN or an infinity."""
    if isinstance(tree, Tensor):
        # Through numpy: a torch operation would start a second thread pool beside training's.
        values = tree.float().numpy() if tree.dtype is torch.bfloat16 else tree.numpy()
        return not values.size or (math.isfinite(values.min()) and math.isfinite(values.max()))
    if isinstance(tree, dict):
        return all(map(is_finite, tree.values()))
    if isinstance(tree, list | tuple):
        return all(map(is_finite, tree))
    return True


Job = TypeVar("Job")

_PAUSE_SECONDS = 1.0  # between rounds of retries, each of which lasts a store's whole deadline


class _AbandonedError(Exception):
    """A newer job has gone ahead of this one."""


class BackgroundWriter(Generic[Job]):
    """Writes jobs in a thread. It holds at most two: the one being written, and one waiting.

    A newer job replaces a waiting one. So training continues during an outage, and a single write
    catches up after it.
    """

    def __init__(self, write: Callable[[Job, Callable[[], None]], None]) -> None:
        """`write` takes a job, and a guard to call before each change that it makes."""
        self._write = write
        self._worker: threading.Thread | None = None
        self._changed = threading.Condition()
        self._waiting: Job | None = None
        self._spare: Job | None = None
        self._outage: StoreUnavailableError | None = None
        self._failure: BaseException | None = None
        self._closed = False

    def submit(self, make: Callable[[Job | None], Job], goes_first: bool = False) -> None:
        """Queue `make(spare)`, where `spare` is a job whose memory may be used again.

        With `goes_first`, it starts at once, and the write that is under way is abandoned.
        """
        with self._changed:
            self.raise_failure()
            spare = self._waiting or self._spare
            self._waiting = self._spare = None
            self._waiting = make(spare)
            if goes_first or not self._worker:
                self._worker = threading.Thread(target=self._work, name="checkpoints", daemon=True)
                self._worker.start()

    def raise_failure(self) -> None:
        if self._failure:
            raise self._failure

    def wait(
        self, give_up: Callable[[], object] = bool, is_too_late: Callable[[], bool] = bool
    ) -> bool:
        """Wait for all writes. An outage is waited out, unless `give_up()` is true.

        Returns False, having abandoned them, once `is_too_late()`.
        """
        with self._changed:
            earlier = self._outage
            while self._worker:
                if self._outage and self._outage is not earlier and give_up():
                    raise self._outage
                if is_too_late():
                    self._worker = None
                    return False
                self._changed.wait(0.05)
        self.raise_failure()
        return True

    def close(self) -> None:
        """Finish the write that is under way, and start no other."""
        self._closed = True
        with self._changed:
            self._changed.wait_for(lambda: not self._worker or self._outage)

    def _is_current(self) -> bool:
        return self._worker is threading.current_thread()

    def _guard(self) -> None:
        if not self._is_current():
            raise _AbandonedError

    def _work(self) -> None:
        while job := self._take():
            try:
                self._write(job, self._guard)
            except BaseException as error:
                self._record(job, error)
                if isinstance(error, StoreUnavailableError):
                    time.sleep(_PAUSE_SECONDS)
            else:
                self._record(job, None)

    def _record(self, job: Job, error: BaseException | None) -> None:
        with self._changed:
            if not self._is_current():
                return
            if isinstance(error, StoreUnavailableError):
                log.warning("%s The newest checkpoint is NOT saved yet; still trying.", error)
                self._outage = error
                self._waiting = self._waiting or job
            elif error:
                self._failure = error
            else:
                if self._outage:
                    log.warning("Checkpoints are being saved again.")
                self._outage = None
                self._spare = job
            self._changed.notify_all()

    def _take(self) -> Job | None:
        with self._changed:
            if not self._is_current():
                return None
            job = None if self._failure or self._closed else self._waiting
            self._waiting = None
            if not job:
                self._worker = None
            self._changed.notify_all()
            return job
