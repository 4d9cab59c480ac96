"""Reading single files by address. Files in buckets go through a bounded cache on this disk."""

import os
import posixpath
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import IO

from deepspeech_app.storage import digests
from deepspeech_app.storage.cache import Cache
from deepspeech_app.storage.store import Store, is_remote, open_store

_CACHE_FAILED = (
    "The data cache in %s cannot be written: %s. Files are fetched again when needed. "
    "See data.cache_gb and data.cache_dir."
)
_opening = threading.Lock()


@dataclass
class _Launch:
    """What one launch knows of its buckets."""

    cache: Cache
    options: dict[str, float]
    stores: dict[str, Store] = field(default_factory=dict)  # a client takes long to make
    # The digest of each file that it fetched, by the hash of its address.
    fetched: dict[int, int] = field(default_factory=dict)
    checked: set[int] = field(default_factory=set)  # hashes of the cached copies that were right


_launch: _Launch


def configure(cache_dir: str | None = None, cache_gb: float = 10.0, **store_options: float) -> None:
    """Begin a launch: choose its cache, and forget the clients and checks of the one before."""
    global _launch
    _launch = _Launch(Cache("data", cache_gb, _CACHE_FAILED, cache_dir), store_options)


configure()


def split_address(address: str) -> tuple[Store, str]:
    """A store, and the file's name in it."""
    if not is_remote(address):
        return open_store(os.path.dirname(address)), os.path.basename(address)
    scheme, _, path = address.partition("://")
    bucket, _, name = path.partition("/")
    root = f"{scheme}://{bucket}"
    with _opening:
        if root not in _launch.stores:
            _launch.stores[root] = open_store(root, **_launch.options)
        return _launch.stores[root], name


def join_address(folder: str, path: str) -> str:
    """`path` as seen from a folder in a bucket, which has no `.` or `..`."""
    scheme, _, rest = folder.partition("://")
    return f"{scheme}://{posixpath.normpath(posixpath.join(rest, path))}"


def open_file(address: str) -> IO[bytes]:
    """Open a file on disk or in a bucket, past the cache. Raises OSError, or StoreError."""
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
    fetched = _launch.fetched
    fetched.pop(hash(address), None)  # it may have changed since
    open_cached(address, None).close()
    digests.remember(address, stamp, fetched[hash(address)])
    return fetched[hash(address)]


def open_cached(address: str, checksum: int | None) -> IO[bytes]:
    """Open a file in a bucket through the cache.

    Without its checksum, only a copy that this launch fetched is trusted.
    """

    def fetch() -> IO[bytes]:
        file = open_file(address)
        _launch.fetched[hash(address)] = digests.content_digest(file)
        return file

    def is_intact(file: IO[bytes]) -> bool:
        expected = checksum or _launch.fetched.get(hash(address))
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
    if copy in _launch.checked:
        return True
    is_right = digests.content_digest(file) == checksum
    if is_right and isinstance(file.name, str):  # the next download may reuse a temporary's inode
        _launch.checked.add(copy)
    return is_right


def through_cache(
    key: str, fetch: Callable[[], IO[bytes]], is_intact: Callable[[IO[bytes]], bool]
) -> IO[bytes]:
    """Open the data cache's copy of something in a bucket, or else fetch it."""
    return _launch.cache.file(key.encode(errors="surrogateescape"), fetch, is_intact)
