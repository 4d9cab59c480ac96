"""How well a given text fits what a model heard."""

from collections.abc import Sequence

import numpy as np

from deepspeech_app.ctc.greedy import LogProbs, greedy_decode
from deepspeech_app.decoding.frames import ctc_states


def text_confidence(log_probs: LogProbs, labels: Sequence[int], blank: int) -> float:
    """How likely the labels are beside the model's own choice, as a geometric mean by label."""
    own = [token.label for token in greedy_decode(log_probs, blank)]
    loss = _log_likelihood(log_probs, own, blank) - _log_likelihood(log_probs, labels, blank)
    return float(np.exp(-max(loss, 0) / max(len(labels), len(own), 1)))


def _log_likelihood(log_probs: LogProbs, labels: Sequence[int], blank: int) -> float:
    """The forward algorithm. Unlike the training loss, it keeps no table of all the frames."""
    states = ctc_states(labels, blank)
    no_skip = np.full(len(states), -np.inf)
    no_skip[2:][states[2:] != states[:-2]] = 0  # a repeat needs its blank
    scores = np.full(len(states) + 2, -np.inf)  # the first two are padding
    scores[2] = 0
    for row in log_probs:
        entering = np.logaddexp(scores[1:-1], scores[:-2] + no_skip)
        scores[2:] = np.logaddexp(scores[2:], entering) + row[states]
    return float(np.logaddexp(*scores[-2:]))
