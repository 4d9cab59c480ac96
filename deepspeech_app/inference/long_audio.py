"""Long audio, for a network that needs whole clips.

The first pass runs on overlapping windows, which start anywhere and may mix speakers. The audio is
then split at pauses. Each piece is more like a training clip, and is transcribed again separately.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, tee

import numpy as np
from numpy.typing import NDArray

from deepspeech_app.audio.samples import Samples
from deepspeech_app.ctc.alignment import LogProbs
from deepspeech_app.text.alphabet import Alphabet

Network = Callable[[Sequence[Samples]], list[LogProbs]]
FirstPass = Callable[[Iterable[Samples]], Iterable[LogProbs]]

_WINDOWS_IN_A_BATCH = 8


def windowed(
    run: Network, blocks: Iterable[Samples], frame_samples: int, window_frames: int, blank: int
) -> Iterator[LogProbs]:
    """Yield each frame once, in order. Windows overlap by half, and are joined where they agree."""
    hop = window_frames // 2
    windows = _windows(blocks, 2 * hop * frame_samples, hop * frame_samples)
    previous, emitted = None, 0  # the last window's frames, and how many were yielded
    while batch := list(islice(windows, _WINDOWS_IN_A_BATCH)):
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
    first, last = size // 4, size - size // 4  # a window's edges lack context
    paths = [view[first:last].argmax(axis=1) for view in (left, right)]
    onsets = [(np.diff(path, prepend=blank) != 0) & (path != blank) for path in paths]
    lead = np.cumsum(onsets[0].astype(int) - onsets[1])  # labels that the left view is ahead by
    values, counts = np.unique(lead, return_counts=True)
    is_in_step = lead == values[counts.argmax()]
    is_blank = (paths[0] == blank) & (paths[1] == blank)
    blanks_nearby = np.convolve(is_blank, np.ones(9))[4:-4]
    off_centre = np.abs(np.linspace(-1, 1, len(lead)))
    return first + int((100 * is_in_step + 20 * is_blank + blanks_nearby - off_centre).argmax())


PAUSE_SECONDS = 0.7


@dataclass(frozen=True)
class SecondPass:
    run: Network
    alphabet: Alphabet
    frame_samples: int
    pause_frames: int
    max_frames: int  # a longer piece keeps the result of the first pass

    def __call__(self, first_pass: FirstPass, blocks: Iterable[Samples]) -> Iterator[LogProbs]:
        """Each frame once, in order."""
        ahead, behind = tee(blocks)
        samples: Samples = np.zeros(0, np.float32)
        for frames, is_utterance in self._split_at_pauses(first_pass(ahead)):
            size = len(frames) * self.frame_samples
            while len(samples) < size and (block := next(behind, None)) is not None:
                samples = np.concatenate([samples, block])
            clip, samples = samples[:size], samples[size:]
            yield self._rerun(clip, frames) if is_utterance else frames

    def _split_at_pauses(self, pieces: Iterable[LogProbs]) -> Iterator[tuple[LogProbs, bool]]:
        """Split the frames at each pause's middle, and say which pieces to transcribe again."""
        held: LogProbs = np.zeros((0, len(self.alphabet)), np.float32)
        starts_at_pause = True
        for piece in pieces:
            held = np.concatenate([held, piece])
            speech = np.flatnonzero(self._is_speech[held.argmax(axis=1)])
            middles = (speech[:-1] + speech[1:]) // 2
            *ended, held = np.split(held, middles[np.diff(speech) > self.pause_frames])
            for frames in ended:
                yield frames, starts_at_pause and len(frames) <= self.max_frames
                starts_at_pause = True
            if len(held) > 2 * self.max_frames:
                yield held[: -self.max_frames], False
                held, starts_at_pause = held[-self.max_frames :], False
        yield held, starts_at_pause and len(held) <= self.max_frames

    @cached_property
    def _is_speech(self) -> NDArray[np.bool_]:
        """For each label: false for the blank and the space."""
        return np.array([bool(piece.strip()) for piece in self.alphabet.pieces])

    def _rerun(self, clip: Samples, first: LogProbs) -> LogProbs:
        frames = self.run([clip])[0][: len(first)]
        # A separate clip has no spaces at its ends, so those of the first pass are kept.
        path = first.argmax(axis=1)
        written = np.flatnonzero(path != self.alphabet.blank)
        for end in (0, -1):
            if len(written) and not self._is_speech[path[written[end]]]:
                frames[end] = first[written[end]]
        return frames
