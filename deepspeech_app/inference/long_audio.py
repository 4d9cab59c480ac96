"""Long audio, for a network that needs whole clips.

Speech is split where it is quiet, so that each piece is like a training clip and goes through the
network once. Where there is no pause, the network runs on overlapping windows.
"""

import math
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from deepspeech_app.audio.levels import (
    STEADY_DECIBELS,
    Levels,
    frame_levels,
    is_steady,
    pause_threshold,
    runs,
    without_clicks,
)
from deepspeech_app.audio.samples import Samples
from deepspeech_app.ctc.greedy import LogProbs
from deepspeech_app.decoding.frames import certain_frames
from deepspeech_app.text.alphabet import Alphabet

Network = Callable[[Sequence[Samples]], list[LogProbs]]

_BATCH_FRAMES = 1500  # of windows that run together, which bounds memory


def windowed(
    run: Network, blocks: Iterable[Samples], frame_samples: int, window_frames: int, blank: int
) -> Iterator[LogProbs]:
    """Yield each frame once, in order. Windows overlap by half, and are joined where they agree."""
    hop = window_frames // 2
    windows = _windows(blocks, 2 * hop * frame_samples, hop * frame_samples)
    previous = None  # the last window's frames
    emitted = 0  # of those
    while batch := list(islice(windows, max(_BATCH_FRAMES // window_frames, 1))):
        for current in run(batch):
            if previous is not None:
                join = _join_at(previous[hop : 2 * hop], current[:hop], blank)
                yield previous[emitted : hop + join]
                emitted = join
            previous = current
    if previous is not None:
        yield previous[emitted:]


def _windows(blocks: Iterable[Samples], size: int, hop: int) -> Iterator[Samples]:
    buffer: Samples = np.zeros(0, np.float32)
    for block in blocks:
        buffer = np.concatenate([buffer, block])
        while len(buffer) > size:
            yield buffer[:size]
            buffer = buffer[hop:]
    yield buffer


def _join_at(left: LogProbs, right: LogProbs, blank: int) -> int:
    """The frame at which to switch from one window's output to the next one's.

    CTC may emit a label a little earlier in one window than in the other, and a join between those
    frames would lose or double it. The safest frame is a blank near the middle, with the same
    number of labels before it in both windows.
    """
    size = len(left)
    edge = size // 4  # it lacks context
    paths = [view[edge : size - edge].argmax(axis=1) for view in (left, right)]
    onsets = [(np.diff(path, prepend=blank) != 0) & (path != blank) for path in paths]
    lead = np.cumsum(onsets[0].astype(int) - onsets[1])  # labels that the left view is ahead by
    values, counts = np.unique(lead, return_counts=True)
    is_in_step = lead == values[counts.argmax()]
    is_blank = (paths[0] == blank) & (paths[1] == blank)
    blanks_nearby = np.convolve(is_blank, np.ones(9))[4:-4]
    off_centre = np.abs(np.linspace(-1, 1, len(lead)))
    # `lexsort` ranks by its last key first.
    return edge + int(np.lexsort([off_centre - blanks_nearby, ~is_blank, ~is_in_step])[0])


_PAUSE_SECONDS = 0.7  # such a pause always ends a piece
_SHORT_PAUSE_SECONDS = 0.2  # a piece that grows too long ends at one; a stop consonant is shorter
_MAX_MARGIN_SECONDS = 0.8  # of a pause, that a piece keeps
_LONG_CLIP_SECONDS = 20.0
_CONTEXT_SECONDS = 10.0  # past a piece's longest end, to judge the levels by


class _Piece(NamedTuple):
    samples: Samples
    is_steady: bool
    ends_at_pause: bool


@dataclass(frozen=True)
class PauseSplitter:
    """Runs a network on a long recording of speech, from one pause to the next."""

    run: Network
    alphabet: Alphabet
    frame_samples: int
    rate: int
    window_frames: int  # the length of the longer training clips

    @property
    def _max_frames(self) -> int:
        """The longest piece. Twice a short training clip is harmless; a long one costs memory."""
        limit = self._frames_in(_LONG_CLIP_SECONDS)
        return max(min(2 * self.window_frames, limit), self.window_frames)

    def _frames_in(self, seconds: float) -> int:
        return max(round(seconds * self.rate / self.frame_samples), 1)

    def __call__(self, blocks: Iterable[Samples]) -> Iterator[LogProbs]:
        """Yield each frame once, in order."""
        pieces = self._split(blocks)
        held = None  # the end of the last stretch, which ends a word if another follows
        for first in pieces:
            if held is not None:
                yield self._ending_a_word(held)
            held = yield from self._stretch(first, pieces)
        if held is not None:
            yield held

    def _stretch(
        self, first: _Piece, rest: Iterator[_Piece]
    ) -> Generator[LogProbs, None, LogProbs]:
        """Yield the frames from one pause to the next, but for the last ones, which it returns."""
        size = self.frame_samples
        if first.is_steady and first.ends_at_pause:  # a model would find words in it
            return self._certain(self.alphabet.blank, math.ceil(len(first.samples) / size))
        missing = 0  # samples that have no frame yet

        def blocks() -> Iterator[Samples]:
            nonlocal missing
            for piece in chain([first], rest):
                missing += len(piece.samples)
                yield piece.samples
                if piece.ends_at_pause:
                    return

        # A piece between two pauses fits in one window.
        window = self._max_frames + 4 if first.ends_at_pause else self.window_frames
        last = None
        for frames in windowed(self.run, blocks(), size, window, self.alphabet.blank):
            if last is not None:
                yield last
            last = frames
            missing -= len(frames) * size
        assert last is not None
        # A network gives a frame more or less at a clip's end, which would add up to a drift.
        if missing % size == 0:
            padding = self._certain(self.alphabet.blank, max(missing // size, 0))
            last = np.concatenate([last[: len(last) + missing // size], padding])
        return last

    def _split(self, blocks: Iterable[Samples]) -> Iterator[_Piece]:
        size = self.frame_samples
        view = self._max_frames + self._frames_in(_CONTEXT_SECONDS)
        samples: Samples = np.zeros(0, np.float32)
        levels: Levels = np.zeros(0, np.float32)
        for block in chain(blocks, [None]):  # None is the end, after which all that is left is cut
            if block is not None:
                samples = np.concatenate([samples, block])
                new = frame_levels(samples[len(levels) * size :], size, self.rate)
                levels = np.concatenate([levels, new])
            while len(levels) > (0 if block is None else view):
                smooth = without_clicks(levels[:view], size / self.rate)
                cut, is_pause = self._next_cut(smooth)
                end = len(samples) if cut == len(levels) else cut * size
                yield _Piece(samples[:end], is_steady(smooth[:cut]), is_pause)
                samples = samples[end:]
                levels = levels[cut:]

    def _next_cut(self, levels: Levels) -> tuple[int, bool]:
        """Where the first piece ends, and whether that is in a pause."""
        margin = self._frames_in(_MAX_MARGIN_SECONDS)
        longest = self._max_frames
        threshold = max(pause_threshold(levels), levels.min() + STEADY_DECIBELS / 2)
        starts, stops = runs(levels < threshold).T
        if len(starts) and starts[0] == 0 and stops[0] > 2 * margin:  # a piece of silence
            end = stops[0] - margin if stops[0] < len(levels) else stops[0]
            return min(int(end), longest), True
        cuts = np.minimum((starts + stops) // 2, starts + margin)
        lengths = stops - starts
        is_inside = (starts > 0) & ((stops < len(levels)) | (lengths > 2 * margin))
        is_usable = is_inside & (cuts <= longest)
        is_usable &= lengths >= self._frames_in(_SHORT_PAUSE_SECONDS)
        is_long = is_usable & (lengths >= self._frames_in(_PAUSE_SECONDS))
        if is_long.any():
            return int(cuts[is_long][0]), True
        if len(levels) <= longest:
            return len(levels), True
        if is_usable.any():
            # A very short piece has too little context, so its pause has to be that much longer.
            merits = lengths * np.minimum(2 * cuts / self.window_frames, 1)
            return int(cuts[np.where(is_usable, merits, -1).argmax()]), True
        return self.window_frames, False

    def _certain(self, label: int, count: int) -> LogProbs:
        return certain_frames(label, count, len(self.alphabet))

    def _ending_a_word(self, frames: LogProbs) -> LogProbs:
        """A clip has no space at its end, so one takes the place of its last spare blank."""
        if (space := self.alphabet.word_separator) is None:
            return frames
        is_blank = frames.argmax(axis=1) == self.alphabet.blank
        spare = np.flatnonzero(is_blank[1:] & is_blank[:-1])
        if not len(spare):
            return frames
        return np.concatenate([np.delete(frames, spare[-1] + 1, 0), self._certain(space, 1)])
