"""Making sure that a run has only one writer: a lock on disk, and an owner token in a bucket."""

import errno
import logging
import os
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

from deepspeech_app.errors import StoreError, SupersededError
from deepspeech_app.storage.local import PARTIAL_SUFFIX
from deepspeech_app.storage.locks import try_lock
from deepspeech_app.storage.store import Store, get_bytes, put_bytes

log = logging.getLogger(__name__)

OWNER_NAME = ".owner"
_LOCK_NAME = ".lock"


@contextmanager
def lock_folder(folder: Path, wait_seconds: float) -> Iterator[None]:
    """Make the folder, and refuse a second launch in it.

    At the end the lock's file is removed, and so are the folders made here that are still empty.
    A kill leaves them, but the system releases the lock.
    """
    made = [each for each in (folder, *folder.parents) if not each.exists()]
    try:
        with _wait_for_lock(folder, wait_seconds):
            try:
                for leftover in folder.glob(f".*{PARTIAL_SUFFIX}"):
                    leftover.unlink()
                yield
            finally:
                with suppress(OSError):  # while it is held, so that it is nobody else's
                    (folder / _LOCK_NAME).unlink()
    finally:
        for each in made:
            with suppress(OSError):  # it is not empty
                each.rmdir()


def is_locked(folder: Path) -> bool:
    """Whether another process holds the lock. A launch waits out the instant of this test."""
    try:
        file = (folder / _LOCK_NAME).open("r+")
    except FileNotFoundError:
        return False
    with file:
        try:
            try_lock(file.fileno())
        except (BlockingIOError, PermissionError):
            return True
    return False


def _wait_for_lock(folder: Path, wait_seconds: float) -> ExitStack:
    """Take the lock. Closing the result releases it."""
    path = folder / _LOCK_NAME
    give_up = time.monotonic() + wait_seconds
    while True:
        try:
            with ExitStack() as stack:
                folder.mkdir(parents=True, exist_ok=True)
                file = stack.enter_context(path.open("a"))
                if _try_lock(file.fileno(), folder) and _is_at(file, path):
                    return stack.pop_all()
        except FileNotFoundError:  # a launch that was ending removed the file or a folder
            if time.monotonic() >= give_up:
                raise
        if time.monotonic() >= give_up:
            raise StoreError(f"Another process is already training in {folder}.")
        time.sleep(0.05)


def _is_at(file: IO[str], path: Path) -> bool:
    """Whether `path` is still this file. A lock on one that was removed keeps nobody out."""
    return os.path.samestat(os.fstat(file.fileno()), path.stat())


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
