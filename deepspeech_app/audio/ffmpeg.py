"""Decoding with FFmpeg, for the files that libsndfile cannot read or would get wrong.

Timestamps cannot place a segment: Matroska rounds them, and after a seek in an MP3 they are
guesses. So one whole decode notes which sample each half second's packet begins at, and a segment
is found by that index.
"""

import io
import itertools
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import IO, Any

import av
import numpy as np
from numpy.typing import NDArray

from deepspeech_app.audio import headers
from deepspeech_app.audio.samples import BLOCK_SAMPLES, Blocks, Samples, cut_segment
from deepspeech_app.storage.cache import Cache

# Playlists and scripts are not listed, since FFmpeg would open the files and hosts that they name.
_CONTAINERS = (
    "aac,ac3,aiff,amr,ape,asf,au,avi,caf,dss,eac3,flac,flv,matroska,mov,mp3,mpeg,mpegts,"
    "nistsphere,ogg,w64,wav,wv"
)
_BARE_STREAMS = ("mp3", "aac")  # they can be opened at any packet, and may have junk between two
_ANCHOR_SECONDS = 0.5  # a decoder that starts so much earlier has settled
_UNINDEXED_SECONDS = 4  # an earlier segment is decoded from the start
_STORED_SECONDS = 30  # a shorter file's index is quicker to make than to store
_NOTICED_DELAY = 0.1  # seconds; an encoder's priming looks like a shorter delay

Index = NDArray[np.int64]  # rows of byte position, timestamp and sample; last, 0, rate and length

_INDEXES = Cache("seek", gigabytes=1)

# Before version 19, PyAV refuses a file whose tags are not UTF-8, unless it is told not to.
_LENIENT_TAGS: dict[str, Any] = (
    {"metadata_errors": "ignore"} if int(av.__version__.split(".")[0]) < 19 else {}
)


class NoAudioStreamError(ValueError):
    """A container holds only video or subtitles."""


class _Tail(io.RawIOBase):
    """A file from some byte on. It has no name, so FFmpeg treats a packed copy alike."""

    def __init__(self, file: IO[bytes], start: int) -> None:
        self._file = file
        self._start = start
        file.seek(start)

    def read(self, size: int = -1) -> bytes:
        return self._file.read(size)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if whence == os.SEEK_SET:
            offset += self._start
        return self._file.seek(offset, whence) - self._start

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True


@dataclass
class FfmpegAudio:
    """An open audio or video file, of which the first audio stream is read."""

    file: IO[bytes]
    digest: Callable[[], int]  # of the file, which is its index's key in the cache
    container: str | None = None  # by default, FFmpeg finds out
    options: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)  # filled in by a whole decode
    _decoded_index: Index | None = None  # so is this

    def seconds(self) -> float:
        """The exact duration. Unless its index is in the cache, the file is decoded."""
        _, rate, samples = self._index()[-1].tolist()
        return float(samples / rate)

    def blocks(self, offset: float, seconds: float | None) -> Blocks:
        """Decode from `offset`, for so many seconds or to the end."""
        if offset < _UNINDEXED_SECONDS:
            return cut_segment(self._from_start(seconds is None), offset, seconds)
        return self._segment(offset, seconds)

    def count_packets(self) -> tuple[int, int]:
        """An MP3's frames and samples, without decoding them."""
        with self._open() as (container, stream):
            ticks = [packet.duration for packet in container.demux(stream) if packet.duration]
            return len(ticks), round(sum(ticks) * stream.time_base * stream.rate)

    def has_packets_past(self, seconds: float) -> bool:
        """Whether the packets last longer than this, without decoding them."""
        with self._open() as (container, stream):
            ticks = itertools.accumulate(packet.duration or 0 for packet in container.demux(stream))
            limit = float(seconds / stream.time_base)
            return any(total > limit for total in ticks)

    def sound_delay(self) -> float:
        """The seconds by which the sound starts after the picture, or 0."""
        with self._open() as (container, stream):
            return _sound_delay(container, stream)

    @contextmanager
    def _open(self, start: int = 0) -> Iterator[tuple[Any, Any]]:
        options = self.options | {"format_whitelist": _CONTAINERS, "protocol_whitelist": "none"}
        file: Any = _Tail(self.file, start)
        with av.open(file, "r", self.container, options, **_LENIENT_TAGS) as opened:
            if not opened.streams.audio or opened.streams.audio[0].codec_context is None:
                raise NoAudioStreamError
            yield opened, opened.streams.audio[0]

    def _from_start(self, is_whole: bool = True) -> Blocks:
        """Decode the file in order. At its end, the warnings and the index are known."""
        anchors: list[tuple[int, int, int]] = []
        with self._open() as (container, stream):
            decoder = _Decoder(may_skip=container.format.name in _BARE_STREAMS)
            position = None
            for packet in container.demux(stream):
                due = anchors[-1][2] + _ANCHOR_SECONDS * decoder.rate if anchors else 1
                # Packets of one Ogg page share a position, and only the first can be found again.
                is_findable = packet.pos not in (None, position) and packet.pts is not None
                if is_findable and decoder.samples >= due:
                    anchors.append((packet.pos, packet.pts, decoder.samples))
                position = packet.pos
                decoder.feed(packet)
                if decoder.waiting >= (BLOCK_SAMPLES if is_whole else decoder.rate):
                    yield decoder.take()
            if decoder.waiting:
                yield decoder.take()
            self._warn_of_losses(container, stream, decoder)
        index = np.array([*anchors, (0, decoder.rate, decoder.samples)], np.int64)
        if decoder.samples > _STORED_SECONDS * decoder.rate:
            _INDEXES.arrays(self._key(), lambda: [index])
        self._decoded_index = index

    def _warn_of_losses(self, container: Any, stream: Any, decoder: "_Decoder") -> None:
        found = decoder.samples / decoder.rate
        if decoder.skipped:
            self.warnings.append(
                f"is damaged, or was joined from several files, at {decoder.skipped[0]:.2f} s. "
                "The audio on both sides is used"
            )
        if delay := _sound_delay(container, stream):
            self.warnings.append(
                f"has sound that starts {delay:.2f} s after its picture. Subtitles, ELAN files and "
                "TextGrids follow the picture. Other times count from the sound"
            )
        stated = 0.0
        if container.format.name.startswith("mov") and stream.duration:
            stated = float(stream.duration * stream.time_base)
        if headers.lacks_its_end(self.file, found):
            self.warnings.append(headers.cut_short(found))
        elif stated > found + 0.5:
            self.warnings.append(f"should last {stated:.2f} s, but holds {found:.2f} s")

    def _segment(self, offset: float, seconds: float | None) -> Blocks:
        index = self._index()
        rate = int(index[-1, 1])
        anchor = int(np.searchsorted(index[:-1, 2], round(offset * rate), "right")) - 1
        position, _, passed = index[anchor].tolist()
        # A seek may land late, or fail. Then one from further back is tried, and at last none.
        for lead in (1, 8):
            if anchor >= lead:
                blocks = self._from_anchor(index[anchor - lead], position, rate)
                if next(blocks, None) is not None:
                    return cut_segment(blocks, offset, seconds, passed)
        return cut_segment(self._from_start(is_whole=False), offset, seconds)

    def _from_anchor(self, earlier: Index, position: int, rate: int) -> Blocks:
        """An empty block if the packet at `position` is found, and then the audio from it on."""
        start, timestamp, _ = earlier.tolist()
        is_bare = self.container in _BARE_STREAMS
        skipped = start if is_bare else 0
        position -= skipped
        with self._open(skipped) as (container, stream):
            decoder = _Decoder(may_skip=True, rate=rate)
            packets = container.demux(stream)
            try:
                if not is_bare:
                    container.seek(timestamp, stream=stream)
                for packet in packets:
                    if (packet.pos or 0) >= position:
                        break
                    decoder.feed(packet)
                else:
                    return
            except av.FFmpegError:
                return
            if packet.pos != position or not decoder.samples:
                return
            yield decoder.take()[0][:0], rate
            decoder.feed(packet)
            for packet in packets:
                decoder.feed(packet)
                if decoder.waiting >= rate // 2:
                    yield decoder.take()
            if decoder.waiting:
                yield decoder.take()

    def _index(self) -> Index:
        if found := _INDEXES.find(self._key()):
            return np.asarray(found[0])
        for _ in self._from_start():
            pass
        assert self._decoded_index is not None
        return self._decoded_index

    def _key(self) -> bytes:
        return f"{self.digest()} {av.__version__}".encode()


def _sound_delay(container: Any, stream: Any) -> float:
    if stream.start_time is None or container.start_time is None or not container.streams.video:
        return 0.0
    delay = float(stream.start_time * stream.time_base - container.start_time / av.time_base)
    return delay if delay > _NOTICED_DELAY else 0.0


class _Decoder:
    """Packets to floats, at the first one's rate and channels even if later ones have others."""

    def __init__(self, may_skip: bool, rate: int | None = None) -> None:
        self._may_skip = may_skip
        self._rate = rate
        self._layout = None
        self._converters: dict[tuple[Any, ...], av.AudioResampler] = {}
        self._queue = av.AudioFifo()
        self.samples = 0
        self.skipped: list[float] = []  # the times of the packets that could not be decoded

    @property
    def rate(self) -> int:
        return self._rate or 16_000

    @property
    def waiting(self) -> int:
        return self._queue.samples

    def feed(self, packet: Any) -> None:
        try:
            frames = packet.decode()
        except av.InvalidDataError:
            if not self._may_skip:
                raise
            self.skipped.append(self.samples / self.rate)
            return
        for frame in frames:
            frame.pts = None
            kind = frame.format.name, frame.layout.name, frame.sample_rate
            if kind not in self._converters:
                self._rate = self._rate or frame.sample_rate
                self._layout = self._layout or frame.layout
                self._converters[kind] = av.AudioResampler("flt", self._layout, self._rate)
            for converted in self._converters[kind].resample(frame):
                converted.pts = None
                self._queue.write(converted)
                self.samples += converted.samples

    def take(self) -> tuple[Samples, int]:
        frame: Any = self._queue.read()
        return frame.to_ndarray().reshape(frame.samples, -1), self.rate
