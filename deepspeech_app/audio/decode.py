"""Decoding audio files into mono float samples: with libsndfile, or with PyAV for m4a and webm."""

import importlib
import os
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from typing import Any

import numpy as np
import soundfile

from deepspeech_app.audio.samples import Resampler, Samples, resample, to_mono
from deepspeech_app.audio.source import AudioSource
from deepspeech_app.errors import AudioError, DamagedAudioError, UnavailableAudioError

Blocks = Generator[tuple[Samples, int], None, None]  # samples, and their rate

RATES = range(1000, 768_001)  # other rates mean a bad header, and resampling could fill memory
_BLOCK_SAMPLES = 1 << 20


@contextmanager
def open_audio(source: AudioSource) -> Iterator[soundfile.SoundFile | Blocks]:
    """Yield libsndfile's handle, or PyAV's blocks for a container that libsndfile cannot read."""
    path = source.address
    try:
        with source.open() as raw:
            head = raw.read(12)
            raw.seek(0)
            if head[4:8] == b"ftyp" or head.startswith(b"\x1a\x45\xdf\xa3"):
                container = "mp4" if head[4:8] == b"ftyp" else "matroska"
                with closing(_pyav_blocks(raw, container, path)) as blocks:
                    yield blocks
                return
            # A path is quicker than a Python file, and gives libsndfile the suffix as a hint.
            with soundfile.SoundFile(os.fsencode(path) if source.is_local_file else raw) as file:
                _check_rate(path, file.samplerate)
                yield file
    except FileNotFoundError as error:
        raise UnavailableAudioError(f"{path} does not exist") from error
    except (soundfile.SoundFileError, OSError, TypeError, ValueError) as error:
        raise _unreadable(path, error) from error


def _unreadable(path: str, error: Exception) -> AudioError:
    reason = getattr(error, "error_string", None) or getattr(error, "strerror", None) or error
    reason = str(reason).removeprefix("Error : ").rstrip(".")
    is_system_error = type(error).__module__ == "builtins" and isinstance(error, OSError)
    kind = UnavailableAudioError if is_system_error else AudioError
    return kind(f"{path} cannot be read as audio ({reason})")


def _check_rate(path: str, rate: int) -> None:
    if rate not in RATES:
        raise AudioError(f"{path} claims a sample rate of {rate} Hz")


def audio_seconds(path: str) -> float:
    """The duration in the file's header. m4a and webm files are decoded to find it."""
    with open_audio(AudioSource(path)) as file:
        if isinstance(file, soundfile.SoundFile):
            return float(file.frames / file.samplerate)
    return sum(len(block) / rate for block, rate in decode_blocks(AudioSource(path)))


def decode_blocks(source: AudioSource) -> Blocks:
    """Mono samples at the file's own rate, in blocks of bounded size."""
    with open_audio(source) as file:
        read = _sndfile_blocks if isinstance(file, soundfile.SoundFile) else _cut_segment
        for block, rate in read(file, source.offset, source.seconds):
            _check_rate(source.address, rate)
            if (source.channel or 0) >= block.shape[1]:
                raise AudioError(f"{source.address} has no channel {source.channel}")
            mono = to_mono(block, source.channel if block.shape[1] > 1 else 0)
            if not np.isfinite(mono).all():
                raise AudioError(f"{source.address} holds samples that are not finite numbers")
            yield mono, rate


def _sndfile_blocks(file: Any, offset: float, seconds: float | None) -> Blocks:
    if offset:
        file.seek(round(offset * file.samplerate))
    left = file.frames if seconds is None else round(seconds * file.samplerate)
    size = _BLOCK_SAMPLES // file.channels
    while len(block := file.read(min(left, size), dtype="float32", always_2d=True)):
        left -= len(block)
        yield block, file.samplerate


def _pyav_blocks(raw: Any, container: str, path: str) -> Blocks:
    try:
        av: Any = importlib.import_module("av")
    except ImportError:
        raise AudioError(f"{path} is m4a or webm, which needs the av extra") from None
    try:
        # Naming the container stops FFmpeg from treating the file as a playlist and following it.
        with av.open(raw, "r", format=container) as file:
            if not file.streams.audio:
                raise AudioError(f"{path} holds no audio")
            to_floats = av.AudioResampler("fltp")
            for frame in file.decode(file.streams.audio[0]):
                for converted in to_floats.resample(frame):
                    yield converted.to_ndarray().T, converted.sample_rate
    except av.FFmpegError as error:
        raise _unreadable(path, error) from error


def _cut_segment(blocks: Iterable[Any], offset: float, seconds: float | None) -> Blocks:
    passed = 0
    for block, rate in blocks:
        start = round(offset * rate) - passed
        end = len(block) if seconds is None else start + round(seconds * rate)
        if end <= 0 and seconds is not None:
            return
        passed += len(block)
        yield block[max(start, 0) : end], rate


def read_audio(source: AudioSource, rate: int) -> Samples:
    blocks = list(decode_blocks(source))
    if not blocks:
        return np.zeros(0, np.float32)
    return resample(np.concatenate([block for block, _ in blocks]), blocks[0][1], rate)


def read_twice_if_needed(source: AudioSource, rate: int) -> Samples:
    """If its disk vanishes in mid-read, libsndfile blames the file. A second try tells which."""
    try:
        return read_audio(source, rate)
    except (UnavailableAudioError, DamagedAudioError):
        raise
    except AudioError:
        return read_audio(source, rate)


def stream_audio(path: str, rate: int) -> Iterator[Samples]:
    """A whole file at `rate`, in blocks of bounded size."""
    resampler = None
    for block, file_rate in decode_blocks(AudioSource(path)):
        resampler = resampler or Resampler(file_rate, rate)
        yield resampler.feed(block)
    if resampler:
        yield resampler.finish()
