"""Recordings of any rate and channel count, as mono float samples at the model's rate."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import soundfile
import soxr
from numpy.typing import NDArray

from deepspeech_app.errors import AudioError

Samples = NDArray[np.float32]

LOSSY_SUFFIXES = (".mp3", ".ogg", ".opus")
SUFFIXES = (".wav", ".flac", ".sph", ".aif", ".aiff", *LOSSY_SUFFIXES)


def find_audio(folder: Path) -> list[Path]:
    """The recordings in a folder and below it, in a fixed order."""
    return sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in SUFFIXES and not path.name.startswith(".") and path.is_file()
    )


@contextmanager
def _opened(path: str) -> Iterator[soundfile.SoundFile]:
    try:
        with soundfile.SoundFile(path) as file:
            yield file
    except (soundfile.SoundFileError, TypeError, ValueError) as error:
        if not os.path.exists(path):
            raise AudioError(f"{path} does not exist") from error
        reason = getattr(error, "error_string", str(error)).rstrip(".")
        raise AudioError(f"{path} cannot be read as audio ({reason})") from error


def audio_seconds(path: str) -> float:
    """The length that the file's header gives."""
    with _opened(path) as file:
        return float(file.frames / file.samplerate)


def read_audio(path: str, rate: int, offset: float = 0.0, seconds: float | None = None) -> Samples:
    with _opened(path) as file:
        if offset:
            file.seek(round(offset * file.samplerate))
        frames = -1 if seconds is None else round(seconds * file.samplerate)
        samples = file.read(frames, dtype="float32")
        file_rate = file.samplerate
    if not np.isfinite(samples).all():
        raise AudioError(f"{path} holds samples that are not finite numbers")
    return resample(mix_down(samples), file_rate, rate)


def mix_down(samples: Samples) -> Samples:
    """The mean over the channels of [samples, channels]."""
    return samples if samples.ndim == 1 else np.asarray(samples.mean(axis=1))


def resample(samples: Samples, rate: float, target_rate: float, quality: str = "HQ") -> Samples:
    if rate == target_rate or not len(samples):
        return samples
    return np.asarray(soxr.resample(samples, rate, target_rate, quality))
