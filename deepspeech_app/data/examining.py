"""Examining many audio files: in parallel, with a progress bar, and only once."""

import logging
import os
import sqlite3
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from rich.console import Console
from rich.progress import track

from deepspeech_app.audio.examine import Finding, examine, glance

log = logging.getLogger(__name__)

_CHUNK = 256  # files between two saves of the cache, so that an interrupted check keeps its work


def examine_all(paths: Sequence[str], deep: bool) -> dict[str, Finding]:
    """`deep` decodes every file; otherwise, files that are not in the cache get only a glance."""
    findings: dict[str, Finding] = {}
    chunks = [paths[start : start + _CHUNK] for start in range(0, len(paths), _CHUNK)]
    console = Console(stderr=True)
    if console.is_terminal and len(chunks) > 1:
        progress = track(chunks, "Checking audio", console=console, transient=True)
    else:
        progress = chunks
        if deep and len(paths) > 5000:
            log.info("Checking %d audio files.", len(paths))
    with _open_cache() as cache, ThreadPoolExecutor(min(16, os.cpu_count() or 1)) as pool:
        for chunk in progress:
            keys = {path: _key(path) for path in chunk}
            known = {path: found for path in chunk if (found := _recall(cache, keys[path]))}
            new = [path for path in chunk if path not in known]
            results = pool.map(examine, new) if deep else map(glance, new)
            findings |= known | dict(zip(new, results, strict=True))
            # Problems are not remembered: their cause may be a permission, or a missing extra.
            good = [(keys[p], findings[p].seconds) for p in new if deep and not findings[p].problem]
            with suppress(sqlite3.Error), cache:
                cache.executemany("INSERT OR REPLACE INTO good VALUES (?, ?)", good)
    return findings


def _key(path: str) -> bytes:
    try:
        status = os.stat(path)
    except OSError:
        return b""
    stamp = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} "
    return stamp.encode() + os.fsencode(os.path.abspath(path))


def _recall(cache: sqlite3.Connection, key: bytes) -> Finding | None:
    with suppress(sqlite3.Error):
        if row := cache.execute("SELECT seconds FROM good WHERE file = ?", [key]).fetchone():
            return Finding(row[0])
    return None


@contextmanager
def _open_cache() -> Iterator[sqlite3.Connection]:
    """A cache that cannot be used costs only time."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "deepspeech_app"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        cache = sqlite3.connect(folder / "audio-1.sqlite", timeout=1)
    except (OSError, sqlite3.Error):
        cache = sqlite3.connect(":memory:")
    with closing(cache):
        with suppress(sqlite3.Error):
            cache.execute("CREATE TABLE IF NOT EXISTS good (file BLOB PRIMARY KEY, seconds REAL)")
        yield cache
