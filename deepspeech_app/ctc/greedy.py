"""Greedy decoding: the likeliest label of each frame, without repeats and blanks."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

LogProbs = NDArray[np.float32]  # [frames, labels]


class Token(NamedTuple):
    """One label of a hypothesis, and where it was heard."""

    label: int
    start: int  # frames
    end: int
    confidence: float  # its highest probability in those frames


def greedy_decode(log_probs: LogProbs, blank: int) -> list[Token]:
    """The tokens of the path that takes each frame's likeliest label."""
    return tokens_of(log_probs, log_probs.argmax(axis=1), blank)


def tokens_of(log_probs: LogProbs, path: NDArray[np.int64], blank: int) -> list[Token]:
    """A token for each run of one label in `path`, which has a label for each frame."""
    if not len(path):
        return []
    starts = np.flatnonzero(np.diff(path, prepend=-1))
    ends = [*starts[1:].tolist(), len(path)]
    peaks = np.exp(np.maximum.reduceat(log_probs[np.arange(len(path)), path], starts))
    runs = zip(path[starts].tolist(), starts.tolist(), ends, peaks.tolist(), strict=True)
    return [token for token in map(Token._make, runs) if token.label != blank]
