"""Finding the duration of audio files, and whether they are damaged, cut short or silent."""

import json
import logging
import os
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from enum import Enum, auto
from functools import partial
from typing import NamedTuple

import numpy as np

from deepspeech_app.audio import headers
from deepspeech_app.audio.decode import (
    SndfileAudio,
    audio_seconds,
    channel_blocks,
    is_cut_short,
    open_audio,
)
from deepspeech_app.audio.source import audio_digest
from deepspeech_app.clip import Clip
from deepspeech_app.errors import AudioError
from deepspeech_app.storage.digests import recall_local
from deepspeech_app.storage.memory import memory
from deepspeech_app.storage.store import CONNECTIONS, is_remote
from deepspeech_app.terminal import ProgressBar

log = logging.getLogger(__name__)

_SILENT_PEAK = 1e-4  # three steps of 16-bit audio
_CHUNK = 256  # files in one step of the progress bar


class Depth(Enum):
    """How closely a file is looked at, besides taking its digest."""

    NOTHING = auto()
    HEADER = auto()
    SAMPLES = auto()


class AudioInfo(NamedTuple):
    """What is known of a file. Its messages complete a sentence that starts with its name."""

    seconds: float = 0.0
    problem: str | None = None
    warnings: Sequence[str] = ()
    is_silent: Sequence[bool] = ()  # for each channel, if the file was decoded
    digest: int = 0  # from `inspect_files`, if the file could be read

    def of_segment(
        self,
        offset: float,
        duration: float,
        slack: float = headers.TOLERANCE_SECONDS,
        name: str = "the row",
    ) -> "AudioInfo":
        """The same for a stretch of the file: its true length, or why the file does not hold it.

        A duration of 0 runs to the file's end. Another may run past it by `slack` seconds.
        """
        if self.problem:
            return self
        end = offset + duration
        if offset >= self.seconds or end > self.seconds + slack:
            problem = f"lasts {self.seconds:.2f} s, but {name} runs to {end:.2f} s"
            return self._replace(problem=problem)
        rest = self.seconds - offset
        return self._replace(seconds=min(duration or rest, rest))


def read_header(path: str) -> AudioInfo:
    """A file's duration, or its problem, with as little decoding as its format allows."""
    try:
        return AudioInfo(audio_seconds(path))
    except AudioError as error:
        return AudioInfo(problem=str(error).removeprefix(f"{path} "))


def inspect_audio(path: str) -> AudioInfo:
    """Decode a whole file, to find its length and what is wrong with it."""
    clip = Clip(path)
    seconds = 0.0
    samples = 0
    peaks = np.zeros(1)
    try:
        with open_audio(clip) as audio:
            for block, rate in channel_blocks(audio, clip):
                samples += len(block)
                seconds = samples / rate
                peaks = np.maximum(peaks, [np.abs(channel).max() for channel in block.T])
            if is_cut_short(audio, seconds):
                return AudioInfo(seconds, headers.cut_short(seconds))
            if isinstance(audio, SndfileAudio):
                audio.refuse_if_joined(clip)
    except AudioError as error:
        problem = str(error).removeprefix(f"{path} ")
        return AudioInfo(problem="is cut short or damaged" if "lost sync" in problem else problem)
    is_silent = (peaks < _SILENT_PEAK).tolist()
    silence = "is silent" if samples and all(is_silent) else None
    return AudioInfo(seconds, silence, audio.warnings, is_silent)


def inspect_files(paths: Sequence[str], depth: Depth) -> dict[str, AudioInfo]:
    """Each file's digest, and what is found at that depth or was found by decoding it before."""
    has_remote = any(map(is_remote, paths))
    threads = CONNECTIONS if has_remote else min(16, os.cpu_count() or 1)
    infos: dict[str, AudioInfo] = {}
    with ThreadPoolExecutor(threads) as pool:
        for chunk in _in_chunks(paths, _CHUNK if has_remote else 5000):
            # Threads would only slow down the files that need no reading.
            for path in chunk:
                digest = recall_local(path)
                if digest and (info := _without_decoding(path, digest, depth)):
                    infos[path] = info
            rest = [path for path in chunk if path not in infos]
            infos |= zip(rest, pool.map(partial(_inspect, depth=depth), rest), strict=True)
    memory().commit()
    return infos


def _in_chunks(paths: Sequence[str], announce_from: int) -> Iterable[Sequence[str]]:
    if len(paths) > announce_from:
        log.info("Checking %d audio files.", len(paths))
    if len(paths) <= _CHUNK:
        yield paths
        return
    with closing(ProgressBar()) as bar:
        for start in range(0, len(paths), _CHUNK):
            bar.show(start / len(paths), "Checking audio")
            yield paths[start : start + _CHUNK]


def _inspect(path: str, depth: Depth) -> AudioInfo:
    try:
        digest = audio_digest(path)
    except AudioError as error:
        return AudioInfo(problem=str(error).removeprefix(f"{path} "))
    if info := _without_decoding(path, digest, depth):
        return info
    info = inspect_audio(path)._replace(digest=digest)
    if not info.problem:  # the cause of one may be a permission or an outage
        memory().put(_key(path, digest), json.dumps(info))
    return info


def _without_decoding(path: str, digest: int, depth: Depth) -> AudioInfo | None:
    if depth is Depth.NOTHING:
        return AudioInfo(digest=digest)
    if known := memory().get(_key(path, digest)):
        return AudioInfo(*json.loads(known))
    return read_header(path)._replace(digest=digest) if depth is Depth.HEADER else None


def _key(path: str, digest: int) -> str:
    # libsndfile knows some files only by their suffix.
    return f"audio {digest} {os.path.splitext(path)[1].lower()}"
