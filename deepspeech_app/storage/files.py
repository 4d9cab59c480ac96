"""Reading single files by address. Files in buckets go through a bounded cache on this disk."""

import logging
import os
import posixpath
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import IO

from deepspeech_app.storage import digests
from deepspeech_app.storage.cache import BoundedCache
from deepspeech_app.storage.local import cache_folder
from deepspeech_app.storage.store import Store, is_remote, open_store

log = logging.getLogger(__name__)

CONNECTIONS = 10  # the size of the Google client's pool
DEFAULT_CACHE_GB = 10.0

_locks = [threading.Lock() for _ in range(256)]  # so that two threads do not fetch the same bytes
_opening = threading.Lock()


@dataclass
class _Reader:
    cache: BoundedCache
    options: dict[str, float]
    stores: dict[str, Store] = field(default_factory=dict)  # a client takes long to make
    # The digest of each file that this launch fetched, by the hash of its address.
    fetched: dict[int, int] = field(default_factory=dict)
    checked: set[int] = field(default_factory=set)  # hashes of the cached copies that were right


_readers: list[_Reader] = []


def configure(
    cache_dir: str | None = None, cache_gb: float = DEFAULT_CACHE_GB, **store_options: float
) -> None:
    folder = Path(cache_dir or cache_folder() / "data").expanduser()
    _readers[:] = [_Reader(BoundedCache(folder, cache_gb * 1e9), store_options)]


def _reader() -> _Reader:
    with _opening:
        if not _readers:
            configure()
        return _readers[0]


def split_address(address: str) -> tuple[Store, str]:
    """A store, and the file's name in it."""
    if not is_remote(address):
        return open_store(os.path.dirname(address)), os.path.basename(address)
    scheme, _, path = address.partition("://")
    bucket, _, name = path.partition("/")
    reader, root = _reader(), f"{scheme}://{bucket}"
    with _opening:
        if root not in reader.stores:
            reader.stores[root] = open_store(root, **reader.options)
    return reader.stores[root], name


def join_address(folder: str, path: str) -> str:
    """`path` as seen from a folder in a bucket, which has no `.` or `..`."""
    scheme, _, rest = folder.partition("://")
    return f"{scheme}://{posixpath.normpath(posixpath.join(rest, path))}"


def open_file(address: str) -> IO[bytes]:
    """Raises OSError, or StoreError."""
    if not is_remote(address):
        return open(address, "rb")
    store, name = split_address(address)
    if not name:
        raise FileNotFoundError(address)
    return store.get(name)


def file_digest(address: str) -> int:
    """The digest of a file on disk or in a bucket. Raises OSError, or StoreError."""
    if not is_remote(address):
        with open(address, "rb") as file:
            return digests.open_file_digest(file)
    store, name = split_address(address)
    stamp = store.stamp(name)
    if digest := digests.recall(address, stamp):
        return digest
    fetched = _reader().fetched
    fetched.pop(hash(address), None)  # it may have changed since
    open_cached(address, None).close()
    digests.remember(address, stamp, fetched[hash(address)])
    return fetched[hash(address)]


def open_cached(address: str, checksum: int | None) -> IO[bytes]:
    """A file in a bucket. Without its checksum, only what this launch fetched is trusted."""
    reader = _reader()

    def fetch() -> IO[bytes]:
        file = open_file(address)
        reader.fetched[hash(address)] = digests.content_digest(file)
        return file

    def is_intact(file: IO[bytes]) -> bool:
        expected = checksum or reader.fetched.get(hash(address))
        return expected is not None and has_checksum(file, address, expected)

    return through_cache(address, fetch, is_intact)


def has_checksum(file: IO[bytes], address: str, checksum: int) -> bool:
    """Whether the open file, or the copy of a file in a bucket, is the one that was expected."""
    if digests.is_sampled(checksum):
        return digests.matches_sampled(file, checksum)
    if not is_remote(address):
        return digests.open_file_digest(file) == checksum
    # Each use changes a cached copy's times. It is never edited, so once in a launch is enough.
    status = os.fstat(file.fileno())
    copy = hash((address, checksum, status.st_ino, status.st_size))
    if copy in _reader().checked:
        return True
    is_right = digests.content_digest(file) == checksum
    if is_right and isinstance(file.name, str):  # the next download may reuse a temporary's inode
        _reader().checked.add(copy)
    return is_right


def through_cache(
    key: str, fetch: Callable[[], IO[bytes]], is_intact: Callable[[IO[bytes]], bool]
) -> IO[bytes]:
    files, name = _reader().cache, key.encode(errors="surrogateescape")
    with _locks[hash(key) % len(_locks)]:
        file = files.open(name)
        if file and not is_intact(file):
            file.close()
        if not file or file.closed:
            file = fetch()
            try:
                if is_intact(file):
                    files.add(name, file)
            except OSError as error:
                _warn_of_cache(files.folder, error.strerror or "a file exceeds its limit")
    file.seek(0)
    return file


@cache
def _warn_of_cache(folder: Path, reason: str) -> None:
    advice = "Files are fetched again when needed. See data.cache_gb and data.cache_dir"
    log.warning("The data cache in %s cannot be written: %s. %s.", folder, reason, advice)
