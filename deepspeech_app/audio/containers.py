"""m4a and webm, which libsndfile does not read, through the optional PyAV."""

import importlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from deepspeech_app.errors import AudioError


def container_of(path: str) -> str | None:
    """FFmpeg's name for it. Told which, FFmpeg cannot take a file for a playlist to follow."""
    with open(path, "rb") as file:
        head = file.read(12)
    if head[4:8] == b"ftyp":
        return "mp4"
    return "matroska" if head.startswith(b"\x1a\x45\xdf\xa3") else None


def container_blocks(path: str, container: str) -> Iterator[tuple[NDArray[np.float32], int]]:
    """Mono samples and their rate, a frame at a time."""
    try:
        av: Any = importlib.import_module("av")
    except ImportError:
        raise AudioError(f"{path} is m4a or webm, which needs the av extra") from None
    try:
        with open(path, "rb") as file, av.open(file, "r", format=container) as opened:
            if not opened.streams.audio:
                raise AudioError(f"{path} holds no audio")
            to_floats = av.AudioResampler("fltp")
            for frame in opened.decode(opened.streams.audio[0]):
                for converted in to_floats.resample(frame):
                    yield converted.to_ndarray().mean(axis=0), converted.sample_rate
    except (av.FFmpegError, ValueError, OSError) as error:
        reason = getattr(error, "strerror", error)
        raise AudioError(f"{path} cannot be read as audio ({reason})") from error
