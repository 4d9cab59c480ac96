"""Recordings of any rate and channel count, as mono float samples at the model's rate."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np
import soundfile
import soxr
from numpy.typing import NDArray

from deepspeech_app.audio.containers import container_blocks, container_of
from deepspeech_app.errors import AudioError

Samples = NDArray[np.float32]

RATES = range(1000, 768_001)  # beyond these, a header is wrong, and resampling could fill memory
_BLOCK_SAMPLES = 1 << 20


@contextmanager
def opened(path: str) -> Iterator[soundfile.SoundFile | str]:
    """libsndfile's view of a file, or the name of a container that it does not know."""
    try:
        if container := container_of(path):
            yield container
            return
        with soundfile.SoundFile(os.fsencode(path)) as file:
            _check_rate(path, file.samplerate)
            yield file
    except FileNotFoundError as error:
        raise AudioError(f"{path} does not exist") from error
    except (soundfile.SoundFileError, OSError, TypeError, ValueError) as error:
        reason = getattr(error, "error_string", None) or getattr(error, "strerror", None) or error
        reason = str(reason).removeprefix("Error : ").rstrip(".")
        raise AudioError(f"{path} cannot be read as audio ({reason})") from error


def _check_rate(path: str, rate: int) -> None:
    if rate not in RATES:
        raise AudioError(f"{path} claims a sample rate of {rate} Hz")


def audio_seconds(path: str) -> float:
    """The length that the file's header gives, where it has one to be trusted."""
    with opened(path) as file:
        if not isinstance(file, str):
            return float(file.frames / file.samplerate)
    return sum(len(block) / rate for block, rate in native_blocks(path))


def native_blocks(
    path: str, offset: float = 0.0, seconds: float | None = None
) -> Iterator[tuple[Samples, int]]:
    """Mono samples at the file's own rate, and that rate, in pieces of bounded size."""
    with opened(path) as file:
        if isinstance(file, str):
            blocks = _cut(container_blocks(path, file), offset, seconds)
        else:
            blocks = _sound_blocks(file, offset, seconds)
        for block, rate in blocks:
            _check_rate(path, rate)
            if not np.isfinite(block).all():
                raise AudioError(f"{path} holds samples that are not finite numbers")
            yield block, rate


def _sound_blocks(
    file: soundfile.SoundFile, offset: float, seconds: float | None
) -> Iterator[tuple[Samples, int]]:
    if offset:
        file.seek(round(offset * file.samplerate))
    left = file.frames if seconds is None else round(seconds * file.samplerate)
    while len(block := file.read(min(left, _BLOCK_SAMPLES // file.channels), dtype="float32")):
        left -= len(block)
        yield mix_down(block), file.samplerate


def _cut(
    blocks: Iterable[tuple[Samples, int]], offset: float, seconds: float | None
) -> Iterator[tuple[Samples, int]]:
    passed = 0
    for block, rate in blocks:
        start = round(offset * rate) - passed
        end = len(block) if seconds is None else start + round(seconds * rate)
        if end <= 0 and seconds is not None:
            return
        passed += len(block)
        yield block[max(start, 0) : end], rate


def read_audio(path: str, rate: int, offset: float = 0.0, seconds: float | None = None) -> Samples:
    blocks = list(native_blocks(path, offset, seconds))
    if not blocks:
        return np.zeros(0, np.float32)
    return resample(np.concatenate([block for block, _ in blocks]), blocks[0][1], rate)


def stream_audio(path: str, rate: int) -> Iterator[Samples]:
    """`read_audio`, in pieces of bounded size."""
    resampler = None
    for block, file_rate in native_blocks(path):
        resampler = resampler or Resampler(file_rate, rate)
        yield resampler.feed(block)
    if resampler:
        yield resampler.finish()


class Resampler:
    """For audio that arrives in pieces."""

    def __init__(self, rate: int, target_rate: int) -> None:
        self._stream = soxr.ResampleStream(rate, target_rate, 1) if rate != target_rate else None

    def feed(self, samples: Samples, last: bool = False) -> Samples:
        return np.asarray(self._stream.resample_chunk(samples, last)) if self._stream else samples

    def finish(self) -> Samples:
        return self.feed(np.zeros(0, np.float32), last=True)


def mix_down(samples: Samples) -> Samples:
    """The mean over the channels of [samples, channels]."""
    return samples if samples.ndim == 1 else np.asarray(samples.mean(axis=1))


def resample(samples: Samples, rate: float, target_rate: float, quality: str = "HQ") -> Samples:
    if rate == target_rate or not len(samples):
        return samples
    return np.asarray(soxr.resample(samples, rate, target_rate, quality))
