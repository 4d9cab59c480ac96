"""The frames of each label of a hypothesis."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from deepspeech_app.compiled import compiled
from deepspeech_app.ctc.greedy import LogProbs, Token, tokens_of
from deepspeech_app.decoding.frames import ctc_states, for_kernel


def align(log_probs: LogProbs, labels: Sequence[int], blank: int) -> list[Token]:
    """The likeliest path that spells `labels`, by Viterbi's algorithm."""
    states = ctc_states(labels, blank)
    path = np.empty(len(log_probs), np.int64)
    moves = np.zeros((len(path), len(states)), np.int8)
    scores = np.full(len(states), -np.inf)
    scores[0] = 0
    _viterbi(for_kernel(log_probs), states, scores, moves, path)
    return tokens_of(log_probs, path, blank)


@compiled
def _viterbi(
    log_probs: NDArray[np.float32],
    states: NDArray[np.int64],
    scores: NDArray[np.float64],
    moves: NDArray[np.int8],
    path: NDArray[np.int64],
) -> None:
    """Write the likeliest path through `states`. `scores` and `moves` are room to work in."""
    last = len(states) - 1
    frames = len(log_probs)
    for frame in range(frames):
        # Only states that can be reached from the start, and can still reach the end.
        for state in range(min(last, 2 * frame + 1), max(last - 2 * (frames - frame), -1), -1):
            best = scores[state]
            move = 0
            if state and scores[state - 1] > best:
                best = scores[state - 1]
                move = 1
            if state > 1 and states[state] != states[state - 2] and scores[state - 2] > best:
                best = scores[state - 2]
                move = 2
            scores[state] = best + log_probs[frame, states[state]]
            moves[frame, state] = move
    state = last - 1 if last > 0 and scores[last - 1] > scores[last] else last
    for frame in range(frames - 1, -1, -1):
        path[frame] = states[state]
        state -= moves[frame, state]
