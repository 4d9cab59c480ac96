"""A second look at a long recording, one utterance at a time.

Windows start anywhere, and may mix two speakers. What lies between two pauses is more like the
clips that the network was trained on, so it is recognised again by itself.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import tee

import numpy as np
from numpy.typing import NDArray

from deepspeech_app.audio.decode import Samples
from deepspeech_app.ctc.alignment import LogProbs
from deepspeech_app.text.alphabet import Alphabet

PAUSE_SECONDS = 0.7


@dataclass(frozen=True)
class SecondLook:
    run: Callable[[Sequence[Samples]], list[LogProbs]]
    alphabet: Alphabet
    frame_samples: int
    pause_frames: int
    most_frames: int  # of one utterance; a longer stretch keeps its first look

    def __call__(
        self,
        first_look: Callable[[Iterable[Samples]], Iterable[LogProbs]],
        blocks: Iterable[Samples],
    ) -> Iterator[LogProbs]:
        """Each frame once, in order."""
        ahead, behind = tee(blocks)
        samples: Samples = np.zeros(0, np.float32)
        for frames, is_utterance in self._stretches(first_look(ahead)):
            size = len(frames) * self.frame_samples
            while len(samples) < size and (block := next(behind, None)) is not None:
                samples = np.concatenate([samples, block])
            clip, samples = samples[:size], samples[size:]
            yield self._again(clip, frames) if is_utterance else frames

    def _stretches(self, pieces: Iterable[LogProbs]) -> Iterator[tuple[LogProbs, bool]]:
        """The frames, cut in the middle of each pause; and whether to look at them again."""
        held: LogProbs = np.zeros((0, len(self.alphabet)), np.float32)
        starts_at_pause = True
        for piece in pieces:
            held = np.concatenate([held, piece])
            sounds = np.flatnonzero(self._is_sound[held.argmax(axis=1)])
            middles = (sounds[:-1] + sounds[1:]) // 2
            *ended, held = np.split(held, middles[np.diff(sounds) > self.pause_frames])
            for frames in ended:
                yield frames, starts_at_pause and len(frames) <= self.most_frames
                starts_at_pause = True
            if len(held) > 2 * self.most_frames:
                yield held[: -self.most_frames], False
                held, starts_at_pause = held[-self.most_frames :], False
        yield held, starts_at_pause and len(held) <= self.most_frames

    @cached_property
    def _is_sound(self) -> NDArray[np.bool_]:
        """For each label: false for the blank and the space."""
        return np.array([bool(piece.strip()) for piece in self.alphabet.pieces])

    def _again(self, clip: Samples, first: LogProbs) -> LogProbs:
        frames = self.run([clip])[0][: len(first)]
        # A clip by itself has no spaces at its ends, so those of the first look are carried over.
        path = first.argmax(axis=1)
        written = np.flatnonzero(path != self.alphabet.blank)
        for end in (0, -1):
            if len(written) and not self._is_sound[path[written[end]]]:
                frames[end] = first[written[end]]
        return frames
