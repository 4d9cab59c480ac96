"""Decoding audio files into mono float samples. Every command reads audio through this module.

libsndfile reads the files that it gets right, so that their samples stay the same from release to
release. FFmpeg reads the rest.
"""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import IO, Any

import av
import numpy as np
import soundfile

from deepspeech_app.audio import headers
from deepspeech_app.audio.ffmpeg import FfmpegAudio, NoAudioStreamError
from deepspeech_app.audio.samples import (
    BLOCK_SAMPLES,
    Blocks,
    Resampler,
    Samples,
    channels_cancel,
    cut_segment,
    resample,
    to_mono,
)
from deepspeech_app.audio.source import open_encoded, opened_digest
from deepspeech_app.clip import Clip
from deepspeech_app.errors import (
    AudioError,
    DamagedAudioError,
    UnavailableAudioError,
    warn_first_few,
)
from deepspeech_app.storage.store import is_remote

log = logging.getLogger(__name__)

RATES = range(1000, 768_001)  # other rates mean a bad header, and resampling could fill memory
_MP3_FRAME = 1152  # samples, at most
_TAG_BYTES = 128  # ID3v1, at an MP3's end
_UNKNOWN_FRAMES = 1 << 62
_CANCELS = "has two channels that cancel each other out, so only the first is used"

Warn = Callable[[str], None]  # takes the rest of a sentence that starts with the file's name


@dataclass
class SndfileAudio:
    """An open audio file that libsndfile reads."""

    file: Any
    raw: IO[bytes]
    warnings: list[str] = field(default_factory=list)

    def seconds(self) -> float:
        """The duration that the header states."""
        return float(self.file.frames / self.file.samplerate)

    def blocks(self, offset: float, seconds: float | None) -> Blocks:
        """Decode from `offset`, for so many seconds or to the end."""
        file = self.file
        rate = file.samplerate
        start = min(round(offset * rate), file.frames) if file.seekable() else 0
        if file.subtype == "VORBIS":  # a seek into its last page goes astray
            start = max(min(start, file.frames - 20 * rate), 0)
        if start:
            file.seek(start)
        end = file.frames if seconds is None else round(offset * rate) + round(seconds * rate)
        return cut_segment(self._read(end - start), offset, seconds, start)

    def refuse_if_joined(self, clip: Clip) -> None:
        """Refuse a clip that reaches the end of the first of several files that were joined.

        libsndfile would take that for the end of all. An earlier part is read correctly.
        """
        offset, seconds = clip.cut
        end = offset + (seconds or self.seconds())
        reaches_end = end >= self.seconds() - headers.TOLERANCE_SECONDS
        if reaches_end and headers.is_joined(self.raw, self.file.format):
            raise _joined_error(clip.address, self.file.format)

    def _read(self, left: int) -> Blocks:
        size = BLOCK_SAMPLES // self.file.channels
        while len(block := self.file.read(min(left, size), dtype="float32", always_2d=True)):
            left -= len(block)
            yield block, self.file.samplerate


Audio = SndfileAudio | FfmpegAudio


@contextmanager
def open_audio(clip: Clip) -> Iterator[Audio]:
    """Open the file that holds a clip with the decoder that suits it. Raises AudioError."""
    path = clip.address
    try:
        with open_encoded(clip) as raw, ExitStack() as stack:
            try:
                yield _choose_decoder(clip, raw, stack)
            except (av.InvalidDataError, av.EOFError) as error:
                if headers.lacks_its_end(raw):
                    raise AudioError(f"{path} cannot be read as audio (it is cut short)") from error
                raise
    except FileNotFoundError as error:
        raise UnavailableAudioError(f"{path} does not exist") from error
    except NoAudioStreamError:
        raise AudioError(f"{path} holds no audio") from None
    except (soundfile.SoundFileError, av.FFmpegError, OSError, TypeError, ValueError) as error:
        raise _unreadable(path, error) from error


def _choose_decoder(clip: Clip, raw: IO[bytes], stack: ExitStack) -> Audio:
    ffmpeg = FfmpegAudio(raw, partial(opened_digest, clip, raw))
    head = raw.read(12)
    offset, _ = clip.cut
    if kind := headers.joined_container(raw):
        raise _joined_error(clip.address, kind)
    if head[4:8] == b"ftyp" or head.startswith(b"\x1a\x45\xdf\xa3"):  # MP4 and Matroska
        return ffmpeg
    # This comes first, since libsndfile prints its own warning about a joined MP3.
    if xing := headers.xing_header(raw):
        ffmpeg.container = "mp3"
        frames, extra_bytes = xing
        if offset or (extra_bytes > _TAG_BYTES and ffmpeg.count_packets()[0] > frames + 1):
            return ffmpeg
    if rest := headers.after_wav_data(raw):
        if rest.startswith(b"RIFF"):
            raise _joined_error(clip.address, "WAV")
        ffmpeg.options["ignore_length"] = "1"
        ffmpeg.warnings.append("holds more audio than its header says. All of it is used")
        return ffmpeg
    file = _open_sndfile(clip, raw)
    if file is None:
        if head[:2] in (b"\xff\xf1", b"\xff\xf9"):  # ADTS
            ffmpeg.container = "aac"
        return ffmpeg
    stack.enter_context(file)
    _check_rate(clip.address, file.samplerate)
    place = raw.tell()
    if not xing and _is_misread(file, offset, ffmpeg):
        return ffmpeg
    raw.seek(place)
    return SndfileAudio(file, raw)


def _open_sndfile(clip: Clip, raw: IO[bytes]) -> Any:
    """A path is quicker. The open file follows, so that an outage cannot change the decoder."""
    has_path = not (clip.member or is_remote(clip.path))
    for file in (os.fsencode(clip.path), raw) if has_path else (raw,):
        raw.seek(0)
        with suppress(soundfile.SoundFileError):
            return soundfile.SoundFile(file)
    return None


def _is_misread(file: Any, offset: float, ffmpeg: FfmpegAudio) -> bool:
    """Whether libsndfile would lose audio, or seek badly. If so, this prepares `ffmpeg`."""
    if file.format == "MP3":
        # It guesses the length. Its seek reads all that comes before, and can return noise.
        ffmpeg.container = "mp3"
        return bool(offset or file.frames < ffmpeg.count_packets()[1] - _MP3_FRAME)
    if file.format == "OGG":
        return not headers.is_one_ogg_stream(ffmpeg.file)
    if file.subtype in ("GSM610", "MPEG_LAYER_III") and file.format == "WAV":
        return bool(offset)
    return bool(file.frames >= _UNKNOWN_FRAMES)  # FLAC that was written to a pipe


def _joined_error(path: str, kind: str) -> AudioError:
    return AudioError(f"{path} is several {kind} files end to end. Join them with an audio editor")


def _unreadable(path: str, error: Exception) -> AudioError:
    reason = getattr(error, "error_string", None) or getattr(error, "strerror", None) or error
    reason = str(reason).removeprefix("Error : ").rstrip(".")
    if "lost sync" in reason:
        reason = f"it is cut short or damaged: {reason}"
    is_system_error = type(error).__module__ == "builtins" and isinstance(error, OSError)
    kind = UnavailableAudioError if is_system_error else AudioError
    return kind(f"{path} cannot be read as audio ({reason})")


def _check_rate(path: str, rate: int) -> None:
    if rate not in RATES:
        raise AudioError(f"{path} claims a sample rate of {rate} Hz")


def audio_seconds(path: str) -> float:
    """A file's duration: from the header if that can be trusted, and otherwise by decoding."""
    with open_audio(Clip(path)) as audio:
        return audio.seconds()


def is_longer_than(path: str, seconds: float) -> bool:
    """Whether a file claims to last longer. Nothing is decoded, so it is quick for any length."""
    with open_audio(Clip(path)) as audio:
        if isinstance(audio, FfmpegAudio):
            return audio.has_packets_past(seconds)
        return audio.seconds() > seconds


def sound_delay(path: str) -> float:
    """Seconds from a video's start to its first sample. A bad file is reported when it is read."""
    with suppress(AudioError), open_audio(Clip(path)) as audio:
        if isinstance(audio, FfmpegAudio):
            return audio.sound_delay()
    return 0.0


def channel_blocks(audio: Audio, clip: Clip) -> Blocks:
    """[samples, channels] at the file's own rate, in blocks of bounded size."""
    with closing(audio.blocks(*clip.cut)) as blocks:
        for block, rate in blocks:
            _check_rate(clip.address, rate)
            if not np.isfinite(block).all():
                raise AudioError(f"{clip.address} holds samples that are not finite numbers")
            if clip.channel is None and _CANCELS not in audio.warnings and channels_cancel(block):
                audio.warnings.append(_CANCELS)
            yield block, rate


def is_cut_short(audio: Audio, seconds: float) -> bool:
    """Whether libsndfile's decode of a whole file is too short. FFmpeg's gives a warning."""
    return isinstance(audio, SndfileAudio) and headers.is_cut_short(audio.file, audio.raw, seconds)


def decode_blocks(clip: Clip, warn: Warn | None = None) -> Blocks:
    """Mono samples. After the last of them, `warn` is told of what was wrong with the file.

    Without `warn`, the file is taken to have been inspected.
    """
    channel = None if clip.member else clip.channel  # a packed clip holds only its own
    seconds = 0.0
    with open_audio(clip) as audio:
        if warn and isinstance(audio, SndfileAudio):
            audio.refuse_if_joined(clip)
        for block, rate in channel_blocks(audio, clip):
            if (channel or 0) >= block.shape[1]:
                raise AudioError(f"{clip.address} has no channel {channel}")
            seconds += len(block) / rate
            yield to_mono(block, channel if block.shape[1] > 1 else 0), rate
        if warn is None:
            return
        if clip.cut == (0, None) and is_cut_short(audio, seconds):
            warn(headers.cut_short(seconds))
        for warning in audio.warnings:
            warn(warning)


def read_audio(clip: Clip, rate: int) -> Samples:
    """All of a clip's samples, at `rate`."""
    blocks = list(decode_blocks(clip))
    if not blocks:
        return np.zeros(0, np.float32)
    return resample(np.concatenate([block for block, _ in blocks]), blocks[0][1], rate)


def read_twice_if_needed(clip: Clip, rate: int) -> Samples:
    """`read_audio`, tried again since libsndfile blames the file if its disk vanishes."""
    try:
        return read_audio(clip, rate)
    except (UnavailableAudioError, DamagedAudioError):
        raise
    except AudioError:
        return read_audio(clip, rate)


def stream_audio(clip: Clip, rate: int, warn: Warn | None = None) -> Iterator[Samples]:
    """A clip's samples, at `rate` and in blocks of bounded size.

    Warnings about the file go to `warn`, or else to the log.
    """

    def log_warning(warning: str) -> None:
        warn_first_few(log, "%s %s.", clip.address, warning)

    resampler = None
    for block, file_rate in decode_blocks(clip, warn or log_warning):
        resampler = resampler or Resampler(file_rate, rate)
        yield resampler.feed(block)
    if resampler:
        yield resampler.finish()
