"""Making sure that a run has only one writer: a lock on disk, and an owner token in a bucket."""

import errno
import logging
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from deepspeech_app.errors import StoreError, SupersededError
from deepspeech_app.storage.local import PARTIAL_SUFFIX
from deepspeech_app.storage.locks import try_lock
from deepspeech_app.storage.store import Store, get_bytes, put_bytes

log = logging.getLogger(__name__)

OWNER_NAME = ".owner"
_LOCK_NAME = ".lock"


@contextmanager
def lock_folder(folder: Path, wait_seconds: float) -> Iterator[None]:
    """Refuse a second launch. The system releases the lock when the process ends for any reason."""
    folder.mkdir(parents=True, exist_ok=True)
    give_up = time.monotonic() + wait_seconds
    with (folder / _LOCK_NAME).open("a") as file:
        while not _try_lock(file.fileno(), folder):
            if time.monotonic() >= give_up:
                raise StoreError(f"Another process is already training in {folder}.")
            time.sleep(0.05)
        for leftover in folder.glob(f".*{PARTIAL_SUFFIX}"):
            leftover.unlink()
        yield


def is_locked(folder: Path) -> bool:
    """By another process. It takes the lock for an instant, which a launch waits out."""
    with (folder / _LOCK_NAME).open("r+") as file:
        try:
            try_lock(file.fileno())
        except (BlockingIOError, PermissionError):
            return True
    return False


def _try_lock(descriptor: int, folder: Path) -> bool:
    try:
        try_lock(descriptor)
    except OSError as error:
        if error.errno in (errno.EACCES, errno.EAGAIN):
            return False
        log.warning("%s cannot be locked (%s): start only one run in it.", folder, error.strerror)
    return True


def take_ownership(store: Store) -> Callable[[], None]:
    """Become the writer of a remote run, and return the check to make before each write.

    A lock would outlive a machine that vanished, so the newest launch wins instead.
    """
    token = uuid.uuid4().hex.encode()
    put_bytes(store, OWNER_NAME, token)

    def check() -> None:
        try:
            if store.get_range(OWNER_NAME, 0, len(token)) == token:  # one request, but no checksum
                return
            owner = get_bytes(store, OWNER_NAME)
        except FileNotFoundError:
            raise StoreError(f"{store.address} was emptied while this run used it.") from None
        if owner != token:
            raise SupersededError(
                f"A newer launch has taken over {store.address}, so this one stops."
            )

    return check
