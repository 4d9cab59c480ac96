"""The cache on disk: what is slow to fetch or to compute, in a folder with a size limit.

A cache only saves time. A damaged entry is a miss, and a full or unwritable folder is no error.
Any number of threads and processes may share a folder.
"""

import hashlib
import json
import logging
import math
import os
import shutil
import threading
import time
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO, Any

from deepspeech_app.storage.local import Write, cache_folder
from deepspeech_app.storage.locks import wait_for_lock

log = logging.getLogger(__name__)

Array = Any  # numpy's, which is imported only once an entry holds one

_SUFFIX = ".cached"
_LEDGER = ".size"  # the bytes in all entries, so that a write need not list the folder
_EVICTED_SHARE = 0.05  # of the limit, at once
_CLOCK_TICK = 0.1  # seconds; a file's time may lag the clock by so much

_fetching = [threading.Lock() for _ in range(256)]  # so that two threads do not fetch one file


class Cache:
    """Files or arrays by key. A key must cover everything that its value depends on."""

    def __init__(
        self,
        name: str,
        gigabytes: float,
        warning: str | None = None,
        folder: str | None = None,
        evicts_own: bool = True,
    ) -> None:
        """Use `folder`, or else the one of that name among the user's caches.

        `warning` is logged with the folder and the reason when a write first fails. Without one,
        arrays that cannot be written stay in memory, which suits small ones.
        Without `evicts_own`, the cache is full once all its entries have been used since now.
        """
        self.takes_more = gigabytes > 0
        self._name = name
        self._max_bytes = gigabytes * 1e9
        self._warning = warning
        self._chosen_folder = folder
        self._evicts_own = evicts_own
        self._protected_since = math.inf if evicts_own else time.time() - _CLOCK_TICK
        self._has_warned = False
        self._unwritten: dict[Path, list[Array]] = {}

    def file(
        self, key: bytes, fetch: Callable[[], IO[bytes]], is_intact: Callable[[IO[bytes]], bool]
    ) -> IO[bytes]:
        """Open the key's file, or fetch it and keep it. Its owner knows how to check it."""
        path = self._path(key)
        with _fetching[hash(path) % len(_fetching)]:
            with suppress(OSError):
                file = _open_entry(path)
                if is_intact(file):
                    file.seek(0)
                    return file
                file.close()
            file = fetch()
            if is_intact(file):
                size = file.seek(0, os.SEEK_END)
                file.seek(0)
                self._add(path, size, partial(shutil.copyfileobj, file))
            file.seek(0)
            return file

    def arrays(self, key: bytes, make: Callable[[], Sequence[Array]]) -> list[Array]:
        """Read the key's arrays, or make them and keep them. They must be contiguous."""
        arrays = self.find(key)
        if arrays is None:
            arrays = list(make())
            self.keep(key, arrays)
        return arrays

    def find(self, key: bytes) -> list[Array] | None:
        """The key's arrays, if they are there."""
        path = self._path(key)
        if path in self._unwritten:
            return self._unwritten[path]
        with suppress(OSError), _open_entry(path) as file:
            return _read_arrays(file)
        return None

    def keep(self, key: bytes, arrays: list[Array]) -> None:
        """Store contiguous arrays under the key, if the cache can."""
        if not self.takes_more:
            return
        path = self._path(key)
        header = _header(arrays)
        size = len(header) + sum(array.nbytes for array in arrays)
        is_written = self._add(path, size, lambda file: file.writelines([header, *arrays]))
        if not is_written and not self._warning:
            self._unwritten[path] = arrays

    def _path(self, key: bytes) -> Path:
        folder = Path(self._chosen_folder or cache_folder() / self._name).expanduser()
        return folder / f"{hashlib.sha256(key).hexdigest()[:40]}{_SUFFIX}"

    def _add(self, path: Path, size: int, write: Write) -> bool:
        """Write an entry if that can be done. It is not synced, since a reader checks it."""
        temporary = path.with_stem(os.urandom(16).hex())  # if a kill leaves it, it is evicted
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(path.parent / _LEDGER, os.O_RDWR | os.O_CREAT, 0o666)
            with open(descriptor, "r+b") as ledger:
                wait_for_lock(descriptor)  # held until the entry is whole, or a recount is short
                self._make_room(path.parent, ledger, size)
                with temporary.open("wb") as file:
                    write(file)
                temporary.replace(path)
        except OSError as error:
            if self._warning and not self._has_warned:
                log.warning(self._warning, path.parent, error.strerror or error)
                self._has_warned = True
            self.takes_more = self._evicts_own  # or else each try would list the folder in vain
            return False
        finally:
            with suppress(OSError):
                temporary.unlink()
        return True

    def _make_room(self, folder: Path, ledger: IO[bytes], size: int) -> None:
        """Enter `size` more bytes in the ledger. Raises OSError if they do not fit."""
        text = ledger.read().strip()
        used = int(text) if text.isdigit() else math.inf
        if size <= self._max_bytes < used + size:
            used = self._evict(folder, self._max_bytes * (1 - _EVICTED_SHARE) - size)
        if used + size > self._max_bytes:
            raise OSError(f"its limit of {self._max_bytes / 1e9:g} GB leaves no room")
        ledger.seek(0)
        ledger.write(b"%20d" % (used + size))
        ledger.flush()

    def _evict(self, folder: Path, target: float) -> int:
        """Remove the entries that were used longest ago. Returns the bytes that remain."""
        found = [entry for entry in os.scandir(folder) if entry.name.endswith(_SUFFIX)]
        used = sum(entry.stat().st_size for entry in found)
        for entry in sorted(found, key=lambda entry: entry.stat().st_mtime):
            if used <= target or entry.stat().st_mtime >= self._protected_since:
                break
            os.unlink(entry.path)
            used -= entry.stat().st_size
        return used


def _open_entry(path: Path) -> IO[bytes]:
    file = path.open("rb")
    with suppress(OSError):
        os.utime(path)  # marks it as in use
    return file


def _header(arrays: list[Array]) -> bytes:
    """An entry's first line: its own checksum, and then each array's type, shape and checksum."""
    layout = json.dumps([(each.dtype.str, each.shape, zlib.crc32(each)) for each in arrays])
    return f"{zlib.crc32(layout.encode())} {layout}\n".encode()


def _read_arrays(file: IO[bytes]) -> list[Array] | None:
    """Gives None for a damaged entry. `np.savez` would do, but it copies what it reads."""
    import numpy as np

    header_checksum, _, layout = file.readline().rstrip(b"\n").partition(b" ")
    if header_checksum != b"%d" % zlib.crc32(layout) or not layout:
        return None
    arrays = []
    for dtype, shape, checksum in json.loads(layout):
        array = np.fromfile(file, dtype, math.prod(shape))
        if array.size != math.prod(shape) or zlib.crc32(array.data) != checksum:
            return None
        arrays.append(array.reshape(shape))
    return arrays
