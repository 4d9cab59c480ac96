"""Finding the duration of audio files, and whether they are damaged, cut short or silent."""

import logging
import os
import re
import sqlite3
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from typing import NamedTuple

import numpy as np
import soundfile
from rich.console import Console
from rich.progress import track

from deepspeech_app.audio.decode import audio_seconds, decode_blocks, open_audio
from deepspeech_app.audio.source import AudioSource, file_checksum
from deepspeech_app.errors import AudioError
from deepspeech_app.storage.files import CONNECTIONS
from deepspeech_app.storage.local import cache_folder
from deepspeech_app.storage.store import is_remote

_SILENT_PEAK = 1e-4  # three steps of 16-bit audio
_TOLERANCE_SECONDS = 0.1
_WRONG_SIZE = re.compile(r"(?:data|SSND) : (\d+) \(should be (\d+)\)")  # in libsndfile's log
_UNKNOWN_SIZE = 0x7FFF0000  # this size or more marks a file that was written to a pipe


class AudioInfo(NamedTuple):
    seconds: float = 0.0
    problem: str | None = None  # completes a sentence that starts with the file's name


def read_header(path: str) -> AudioInfo:
    try:
        return AudioInfo(audio_seconds(path))
    except AudioError as error:
        return AudioInfo(problem=str(error).removeprefix(f"{path} "))


def inspect_audio(path: str) -> AudioInfo:
    samples, rate, peak = 0, 1, 0.0
    try:
        for block, rate in decode_blocks(AudioSource(path)):  # noqa: B007
            samples, peak = samples + len(block), max(peak, float(np.abs(block).max(initial=0)))
        is_cut = _is_cut_short(path, samples / rate)
    except AudioError as error:
        problem = str(error).removeprefix(f"{path} ")
        return AudioInfo(problem="is cut short or damaged" if "lost sync" in problem else problem)
    if is_cut:
        return AudioInfo(samples / rate, f"is cut short, after {samples / rate:.2f} s")
    return AudioInfo(samples / rate, "is silent" if samples and peak < _SILENT_PEAK else None)


def _is_cut_short(path: str, seconds: float) -> bool:
    """libsndfile reports no error for a truncated file in most formats."""
    with open_audio(AudioSource(path)) as file, AudioSource(path).open() as raw:
        if not isinstance(file, soundfile.SoundFile):
            return False
        head, log = raw.read(1 << 16), file.extra_info
        if file.format == "NIST" and (count := re.search(rb"sample_count -i (\d+)", head)):
            return bool(int(count[1]) > file.frames)
        if sizes := _WRONG_SIZE.search(log):
            return int(sizes[2]) + 1 < int(sizes[1]) < _UNKNOWN_SIZE
        if file.format == "OGG":
            return "Junk after the last page" in log and "end-of-stream" in log.lower()
        is_stated = (
            file.format != "MP3" or b"Xing" in head or b"Info" in head
        )  # else it is estimated
        return bool(is_stated and file.frames / file.samplerate > seconds + _TOLERANCE_SECONDS)


log = logging.getLogger(__name__)

_CHUNK = 256  # files between commits to the cache, so an interrupted check keeps its work


def inspect_files(
    paths: Sequence[str], deep: bool, checksums: dict[str, int] | None = None
) -> dict[str, AudioInfo]:
    """With `deep`, decode each file that is not in the cache. Without it, read its header.

    `checksums` is filled in on the way, while a file from a bucket is still on this disk.
    """

    def add_checksum(path: str) -> None:
        if checksums is not None:
            with suppress(AudioError):
                checksums[path] = file_checksum(path)

    def inspect(path: str) -> AudioInfo:
        add_checksum(path)
        return inspect_audio(path) if deep else read_header(path)

    has_remote = any(map(is_remote, paths))
    threads = CONNECTIONS if has_remote else min(16, os.cpu_count() or 1)
    infos: dict[str, AudioInfo] = {}
    chunks = [paths[start : start + _CHUNK] for start in range(0, len(paths), _CHUNK)]
    console = Console(stderr=True)
    if console.is_terminal and len(chunks) > 1:
        progress = track(chunks, "Checking audio", console=console, transient=True)
    else:
        progress = chunks
        if len(paths) > (_CHUNK if has_remote else 5000 if deep else len(paths)):
            log.info("Checking %d audio files.", len(paths))
    with _open_cache() as cache, ThreadPoolExecutor(threads) as pool:
        for chunk in progress:
            keys = {path: _cache_key(path) for path in chunk}
            known = {path: found for path in chunk if (found := _cached(cache, keys[path]))}
            new = [path for path in chunk if path not in known]
            results = (pool.map if deep or has_remote else map)(inspect, new)
            for path in known:
                add_checksum(path)
            infos |= known | dict(zip(new, results, strict=True))
            # Problems are not cached: their cause may be a permission or a missing extra.
            good = [
                (keys[p], infos[p].seconds) for p in new if keys[p] and not infos[p].problem
            ] * deep
            with suppress(sqlite3.Error), cache:
                cache.executemany("INSERT OR REPLACE INTO good VALUES (?, ?)", good)
    return infos


def _cache_key(path: str) -> bytes:
    try:
        status = os.stat(path)
    except OSError:
        return b""
    stamp = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} "
    return stamp.encode() + os.fsencode(os.path.abspath(path))


def _cached(cache: sqlite3.Connection, key: bytes) -> AudioInfo | None:
    with suppress(sqlite3.Error):
        if row := cache.execute("SELECT seconds FROM good WHERE file = ?", [key]).fetchone():
            return AudioInfo(row[0])
    return None


@contextmanager
def _open_cache() -> Iterator[sqlite3.Connection]:
    """Errors are ignored, because the cache only saves time."""
    folder = cache_folder()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        cache = sqlite3.connect(folder / "audio-1.sqlite", timeout=1)
    except (OSError, sqlite3.Error):
        cache = sqlite3.connect(":memory:")
    with closing(cache):
        with suppress(sqlite3.Error):
            cache.execute("CREATE TABLE IF NOT EXISTS good (file BLOB PRIMARY KEY, seconds REAL)")
        yield cache
