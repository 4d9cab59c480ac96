"""A folder of cached files with a size limit. Any number of threads and processes may share it."""

import hashlib
import os
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from deepspeech_app.storage.locks import wait_for_lock

_SUFFIX = ".cached"
_LEDGER = ".size"  # the bytes in all entries, so that a write need not list the folder
_EVICTED_SHARE = 0.05  # of the limit, at once


class BoundedCache:
    """Entries are not synced to the disk, so a reader must check what it finds."""

    def __init__(self, folder: Path, max_bytes: float, evicts_own: bool = True) -> None:
        """Without `evicts_own`, the cache is full once all its entries have been used since now."""
        self.folder, self.max_bytes = folder, max_bytes
        self._protected_since = float("inf") if evicts_own else time.time() - 0.1  # coarse times

    def _path(self, key: bytes) -> Path:
        return self.folder / f"{hashlib.sha256(key).hexdigest()[:40]}{_SUFFIX}"

    def open(self, key: bytes) -> IO[bytes] | None:
        try:
            file = self._path(key).open("rb")
        except OSError:
            return None
        with suppress(OSError):
            os.utime(file.name)  # marks it as in use
        return file

    def add(self, key: bytes, content: IO[bytes]) -> None:
        """Raises OSError if there is no room."""
        size, path = content.seek(0, os.SEEK_END), self._path(key)
        temporary = path.with_stem(uuid.uuid4().hex)  # if a kill leaves it, it is evicted in time
        content.seek(0)
        with self._room_for(size):
            try:
                with temporary.open("wb") as file:
                    shutil.copyfileobj(content, file)
                temporary.replace(path)
            finally:
                temporary.unlink(missing_ok=True)

    @contextmanager
    def _room_for(self, size: int) -> Iterator[None]:
        self.folder.mkdir(parents=True, exist_ok=True)
        with open(os.open(self.folder / _LEDGER, os.O_RDWR | os.O_CREAT, 0o666), "r+b") as ledger:
            wait_for_lock(ledger.fileno())
            text = ledger.read().strip()
            used = int(text) if text.isdigit() else None
            if size <= self.max_bytes and (used is None or used + size > self.max_bytes):
                used = self._evict(self.max_bytes * (1 - _EVICTED_SHARE) - size)
            if used is None or used + size > self.max_bytes:
                raise OSError(f"it has reached {self.max_bytes / 1e9:g} GB")
            ledger.seek(0)
            ledger.write(b"%20d" % (used + size))
            ledger.flush()
            yield

    def _evict(self, target: float) -> int:
        """Remove the entries that were used longest ago. Returns the bytes that remain."""
        found = [entry for entry in os.scandir(self.folder) if entry.name.endswith(_SUFFIX)]
        used = sum(entry.stat().st_size for entry in found)
        for entry in sorted(found, key=lambda entry: entry.stat().st_mtime):
            if used <= target or entry.stat().st_mtime >= self._protected_since:
                break
            os.unlink(entry.path)
            used -= entry.stat().st_size
        return used
