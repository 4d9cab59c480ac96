"""Greedy decoding, which gives the frames of each label, and the likelihood of a given text."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

LogProbs = NDArray[np.float32]  # [frames, labels]


class Token(NamedTuple):
    label: int
    start: int  # frames
    end: int
    confidence: float  # its highest probability in those frames


def greedy_decode(log_probs: LogProbs, blank: int) -> list[Token]:
    return tokens_of(log_probs, log_probs.argmax(axis=1), blank)


def for_kernel(log_probs: LogProbs) -> LogProbs:
    """In the one type that the kernels are compiled for."""
    return np.require(log_probs, np.float32, ["C", "W"])


def certain_frames(label: int, count: int, labels: int) -> LogProbs:
    frames = np.full((count, labels), -30, np.float32)
    frames[:, label] = 0
    return frames


def text_confidence(log_probs: LogProbs, labels: Sequence[int], blank: int) -> float:
    """How likely the labels are beside the model's own choice, as a geometric mean by label."""
    own = [token.label for token in greedy_decode(log_probs, blank)]
    loss = _log_likelihood(log_probs, own, blank) - _log_likelihood(log_probs, labels, blank)
    return float(np.exp(-max(loss, 0) / max(len(labels), len(own), 1)))


def _log_likelihood(log_probs: LogProbs, labels: Sequence[int], blank: int) -> float:
    """The forward algorithm. Unlike the training loss, it keeps no table of all the frames."""
    states = ctc_states(labels, blank)
    no_skip = np.where(states[2:] != states[:-2], 0, -np.inf)  # a repeat needs its blank
    scores = np.full(len(states) + 2, -np.inf)  # the first two are padding
    scores[2] = 0
    no_skip = np.concatenate([[-np.inf, -np.inf], no_skip])[: len(states)]
    for row in log_probs:
        entering = np.logaddexp(scores[1:-1], scores[:-2] + no_skip)
        scores[2:] = np.logaddexp(scores[2:], entering) + row[states]
    return float(np.logaddexp(*scores[-2:]))


def ctc_states(labels: Sequence[int], blank: int) -> NDArray[np.int64]:
    """The labels with blanks around them."""
    states = np.full(2 * len(labels) + 1, blank)
    states[1::2] = labels
    return states


def tokens_of(log_probs: LogProbs, path: NDArray[np.int64], blank: int) -> list[Token]:
    if not len(path):
        return []
    starts = np.flatnonzero(np.diff(path, prepend=-1))
    ends = [*starts[1:].tolist(), len(path)]
    peaks = np.exp(np.maximum.reduceat(log_probs[np.arange(len(path)), path], starts))
    runs = zip(path[starts].tolist(), starts.tolist(), ends, peaks.tolist(), strict=True)
    return [Token(*run) for run in runs if run[0] != blank]
