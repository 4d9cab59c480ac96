"""The arrays that decoding works on: frames of log-probabilities, and the states of a text."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from deepspeech_app.ctc.greedy import LogProbs


def for_kernel(log_probs: LogProbs) -> LogProbs:
    """The frames in the one array type that the kernels are compiled for."""
    return np.require(log_probs, np.float32, ["C", "W"])


def certain_frames(label: int, count: int, labels: int) -> LogProbs:
    """Make `count` frames that leave no doubt of one label."""
    frames = np.full((count, labels), -30, np.float32)
    frames[:, label] = 0
    return frames


def ctc_states(labels: Sequence[int], blank: int) -> NDArray[np.int64]:
    """The labels with blanks around them."""
    states = np.full(2 * len(labels) + 1, blank)
    states[1::2] = labels
    return states
