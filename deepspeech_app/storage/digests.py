"""Knowing a file by all of its content. A digest is remembered, so an unchanged file is read once.

A digest is 61 bits of the SHA-256, under one bit that is always set. So it fits an int64, and
cannot be taken for one of the sampled checksums that format versions 1 and 2 stored.
"""

import hashlib
import os
import time
import zlib
from typing import IO, Any, cast

from deepspeech_app.storage.memory import memory

_DIGEST_BIT = 1 << 61

_SECOND = 10**9
# A second write within one tick of a file system's clock would leave the file's times as they are.
_FINE_TICK = _SECOND // 20
_COARSE_TICK = 2 * _SECOND


def content_digest(file: IO[bytes]) -> int:
    """The digest of an open file, which is read whole and left at the place where it was."""
    place = file.tell()
    file.seek(0)
    whole = hashlib.file_digest(cast(Any, file), "sha256").digest()
    file.seek(place)
    return _DIGEST_BIT | int.from_bytes(whole[:8]) % _DIGEST_BIT


def open_file_digest(file: IO[bytes]) -> int:
    """The digest of an open file, which is remembered if the file has a path."""
    path = getattr(file, "name", None)
    if not isinstance(path, str):
        return content_digest(file)
    path = os.path.abspath(path)
    status = os.fstat(file.fileno())
    if digest := recall(path, _stamp(status)):
        return digest
    is_settled = _is_settled(status)
    digest = content_digest(file)
    if is_settled:
        remember(path, _stamp(status), digest)
    return digest


def recall_local(path: str) -> int | None:
    """A local file's digest, if it is known without opening the file."""
    try:
        return recall(os.path.abspath(path), _stamp(os.stat(path)))
    except OSError:
        return None


def remember(address: str, stamp: str, digest: int) -> None:
    """Note a file's digest. `stamp` is a text that changes whenever the file does."""
    memory().put(f"digest {address}", f"{digest} {stamp}")


def recall(address: str, stamp: str) -> int | None:
    """The digest that was noted with this stamp, if any."""
    digest, _, old_stamp = (memory().get(f"digest {address}") or "").partition(" ")
    return int(digest) if old_stamp == stamp else None


def was_ever_read(address: str) -> bool:
    """Whether a digest was noted for this address, whatever the file holds now."""
    return memory().get(f"digest {address}") is not None


def _stamp(status: os.stat_result) -> str:
    # An editor can restore mtime, and not ctime. The inode tells swapped folders apart.
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}"


def _is_settled(status: os.stat_result) -> bool:
    tick = _FINE_TICK if status.st_ctime_ns % _SECOND else _COARSE_TICK
    return abs(time.time_ns() - status.st_ctime_ns) > tick


def is_sampled(checksum: Any) -> Any:
    """Whether a checksum, or each in an array, is a sampled one and not a digest."""
    return checksum < _DIGEST_BIT


def matches_sampled(file: IO[bytes], checksum: int) -> bool:
    """Whether a file is the one that a run of format version 1 or 2 stored this checksum for.

    It covered the size and 4 kB from the middle, or in a huge manifest the size alone.
    """
    size = file.seek(0, os.SEEK_END)
    file.seek(size // 2)
    sampled = zlib.crc32(file.read(4096), size & 0xFFFFFFFF)
    file.seek(0)
    return checksum in (size, sampled)
