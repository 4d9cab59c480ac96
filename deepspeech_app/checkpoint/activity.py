"""How long a run has been worked on, and whether a launch is working on it now."""

import json
import threading
import time
from contextlib import suppress
from typing import NamedTuple

from deepspeech_app.checkpoint.locking import is_locked
from deepspeech_app.checkpoint.run_folder import RunFolder
from deepspeech_app.errors import StoreError
from deepspeech_app.storage.local import FileStore
from deepspeech_app.storage.store import Store, get_bytes

_NAME = ".activity"
_BEAT_SECONDS = 30
_MISSED_BEATS = 4  # after these, the machine is taken to have vanished
_LAST_BEAT_SECONDS = 2


class Activity(NamedTuple):
    """What `runs` shows of the work on a run."""

    seconds: float | None = None  # of all launches, with the steps that a kill undid
    is_running: bool = False


def read_activity(store: Store) -> Activity:
    """How long the run has been worked on, and whether it is now.

    Not for the process that trains: closing the lock's file would release its lock.
    """
    activity = _stored_beat(store)
    if isinstance(store, FileStore):
        with suppress(OSError):  # the lock is exact, if we may open it
            return activity._replace(is_running=is_locked(store.folder))
    return activity


def _stored_beat(store: Store) -> Activity:
    try:
        beat = json.loads(get_bytes(store, _NAME))
    except (FileNotFoundError, ValueError):
        return Activity()
    is_recent = time.time() - beat["time"] < _MISSED_BEATS * _BEAT_SECONDS
    return Activity(beat["seconds"], beat["running"] and is_recent)


class Heartbeat:
    """Records that a launch is at work. It has a thread, so a slow bucket holds nothing up."""

    def __init__(self, folder: RunFolder, started: float) -> None:
        """`started` is the launch's start, by the monotonic clock."""
        self._folder = folder
        self._started = started
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._beat, name="heartbeat", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        self._thread.join(_LAST_BEAT_SECONDS)

    def _beat(self) -> None:
        before = None
        is_running = True
        while is_running:
            is_running = not self._closing.is_set()
            with suppress(StoreError):  # the checkpoints' writer reports those
                if before is None:
                    before = _stored_beat(self._folder.store).seconds or 0
                seconds = round(before + time.monotonic() - self._started, 1)
                beat = {"seconds": seconds, "time": time.time(), "running": is_running}
                self._folder.put_file(_NAME, json.dumps(beat).encode())
            self._closing.wait(_BEAT_SECONDS)
