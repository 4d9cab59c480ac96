"""Finding the duration of audio files, and whether they are damaged, cut short or silent."""

import json
import logging
import os
import sqlite3
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from typing import NamedTuple

import numpy as np
from rich.console import Console
from rich.progress import track

from deepspeech_app.audio import headers
from deepspeech_app.audio.decode import (
    SndfileAudio,
    audio_seconds,
    channel_blocks,
    joined_error,
    open_audio,
)
from deepspeech_app.audio.source import AudioSource, file_checksum
from deepspeech_app.errors import AudioError
from deepspeech_app.storage.files import CONNECTIONS
from deepspeech_app.storage.local import cache_folder
from deepspeech_app.storage.store import is_remote

log = logging.getLogger(__name__)

_SILENT_PEAK = 1e-4  # three steps of 16-bit audio
_CHUNK = 256  # files between commits to the cache, so an interrupted check keeps its work


class AudioInfo(NamedTuple):
    """A problem or a warning completes a sentence that starts with the file's name."""

    seconds: float = 0.0
    problem: str | None = None
    warnings: Sequence[str] = ()
    is_silent: Sequence[bool] = ()  # for each channel, if the file was decoded


def read_header(path: str) -> AudioInfo:
    try:
        return AudioInfo(audio_seconds(path))
    except AudioError as error:
        return AudioInfo(problem=str(error).removeprefix(f"{path} "))


def inspect_audio(path: str) -> AudioInfo:
    source, seconds, samples, peaks = AudioSource(path), 0.0, 0, np.zeros(1)
    try:
        with open_audio(source) as audio:
            for block, rate in channel_blocks(audio, source):
                samples += len(block)
                seconds = samples / rate
                peaks = np.maximum(peaks, [np.abs(channel).max() for channel in block.T])
            if isinstance(audio, SndfileAudio):
                if headers.is_cut_short(audio.file, audio.raw, seconds):
                    return AudioInfo(seconds, f"is cut short, after {seconds:.2f} s")
                if headers.is_joined(audio.raw, audio.file.format):
                    raise joined_error(path, audio.file.format)
    except AudioError as error:
        problem = str(error).removeprefix(f"{path} ")
        return AudioInfo(problem="is cut short or damaged" if "lost sync" in problem else problem)
    is_silent = (peaks < _SILENT_PEAK).tolist()
    silence = "is silent" if samples and all(is_silent) else None
    return AudioInfo(seconds, silence, audio.warnings, is_silent)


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
            # Problems are not cached: their cause may be a permission or an outage.
            good = [
                (keys[p], json.dumps(infos[p]))
                for p in new
                if deep and keys[p] and not infos[p].problem
            ]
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
        if row := cache.execute("SELECT info FROM good WHERE file = ?", [key]).fetchone():
            return AudioInfo(*json.loads(row[0]))
    return None


@contextmanager
def _open_cache() -> Iterator[sqlite3.Connection]:
    """Errors are ignored, because the cache only saves time."""
    folder = cache_folder()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        cache = sqlite3.connect(folder / "audio-2.sqlite", timeout=1)
    except (OSError, sqlite3.Error):
        cache = sqlite3.connect(":memory:")
    with closing(cache):
        with suppress(sqlite3.Error):
            cache.execute("CREATE TABLE IF NOT EXISTS good (file BLOB PRIMARY KEY, info TEXT)")
        yield cache
