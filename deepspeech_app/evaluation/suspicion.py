"""Finding the words of a transcript that do not fit the audio, and how suspect that makes it.

The text is aligned with the frames, and each frame costs what the model finds its label unlikely.
A model errs a little everywhere, but a wrong, missing or extra word is one costly stretch. So a row
is as suspect as its worst stretch, however long the rest of it is.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from rapidfuzz.distance import Levenshtein

from deepspeech_app.ctc.greedy import LogProbs, Token, greedy_decode
from deepspeech_app.ctc.loss import frames_needed
from deepspeech_app.text.alphabet import Alphabet
from deepspeech_app.text.spelling import word_ranges

Costs = NDArray[np.float64]

# In nats. They were chosen by planting errors in validation rows, as `benchmarks.suspects` does.
_MAX_COST = 5.0  # of a frame, so that one letter which the model is sure of is no wrong word
_ALLOWANCE = 3.5  # for each letter of a stretch, since a model makes errors of its own
_FOR_LENGTH = 4.0  # times the logarithm of a row's letters: a longer row has more chances
_DOUBTFUL = 6.0  # the cost of a word that is marked, with the next for each of its letters
_WORD_ALLOWANCE = 1.0
_HESITANT = 1.0  # the cost of a frame, in a draft's word that is marked
_MAX_CELLS = 200_000_000  # of the alignment's table: some four minutes of speech


class Word(NamedTuple):
    """A word of a transcript, and how well it fits."""

    characters: slice  # of the text as it is written
    frames: slice
    is_doubtful: bool


@dataclass(frozen=True)
class Fit:
    """How a transcript fits its audio."""

    suspicion: float  # in nats; under 0 where the model agrees, and for a draft, for each letter
    words: Sequence[Word] = ()  # none if the text cannot be aligned


def fit_text(log_probs: LogProbs, text: str, alphabet: Alphabet, is_draft: bool = False) -> Fit:
    """Compare a text, as it is written, with a model's frames."""
    # Imported here because numba takes time and memory that plain scoring does not need.
    from deepspeech_app.decoding.viterbi import align

    labels, spelled = _spell(text, alphabet)
    own = greedy_decode(log_probs, alphabet.blank)
    for_length = _FOR_LENGTH * math.log(max(len(labels), len(own), 1))
    frames = len(log_probs)
    if not frames or frames_needed(labels) > frames or 2 * frames * len(labels) > _MAX_CELLS:
        errors = Levenshtein.distance(labels, [token.label for token in own])
        return Fit(max(_MAX_COST * errors - _ALLOWANCE * len(labels), 0) - for_length)

    tokens = align(log_probs, labels, alphabet.blank)
    costs = _frame_costs(log_probs, tokens, alphabet.blank)
    capped = np.fmin(costs, _MAX_COST)
    words = list(_words(spelled, tokens, capped, is_draft))
    if is_draft:  # a model agrees with itself, so only its hesitation shows
        return Fit(float(capped.sum()) / max(len(labels), 1), words)

    # Where the model is unsure of everything, it says nothing against the text.
    beyond_own = np.fmin(costs + log_probs.max(axis=1), _MAX_COST)
    # The text's letters and the model's share the allowance: a missing word is like an extra one.
    starts = [token.start for token in (*tokens, *own)]
    excess = beyond_own - _ALLOWANCE / 2 * np.bincount(starts, minlength=frames)
    return Fit(_worst_stretch(excess) - for_length, words)


def _spell(text: str, alphabet: Alphabet) -> tuple[list[int], list[tuple[slice, slice]]]:
    """The text's labels; and the characters and the labels of each word that has some."""
    labels: list[int] = []
    words = []
    space = alphabet.word_separator
    for start, end in word_ranges(text):
        if spelling := alphabet.encode(alphabet.normalise(text[start:end])):
            if labels and space is not None and text[start - 1].isspace():
                labels.append(space)
            words.append((slice(start, end), slice(len(labels), len(labels) + len(spelling))))
            labels += spelling
    return labels, words


def _frame_costs(log_probs: LogProbs, tokens: Sequence[Token], blank: int) -> Costs:
    path = np.full(len(log_probs), blank)
    for token in tokens:
        path[token.start : token.end] = token.label
    costs: Costs = -log_probs[np.arange(len(path)), path].astype(float)
    return costs


def _worst_stretch(values: Costs) -> float:
    """The largest sum of consecutive values."""
    sums = np.append(0, values.cumsum())
    return float((sums - np.minimum.accumulate(sums)).max())


def _words(
    spelled: list[tuple[slice, slice]], tokens: Sequence[Token], costs: Costs, is_draft: bool
) -> Iterator[Word]:
    """Neighbours share the gap between them, so a missing word casts its doubt on them."""
    spans = [slice(tokens[labels][0].start, tokens[labels][-1].end) for _, labels in spelled]
    edges = [0, *((a.stop + b.start) // 2 for a, b in pairwise(spans)), len(costs)]
    for (characters, labels), span, (first, last) in zip(
        spelled, spans, pairwise(edges), strict=False
    ):
        if is_draft:
            is_doubtful = costs[first:last].max(initial=0) > _HESITANT
        else:
            is_doubtful = costs[first:last].sum() > _DOUBTFUL + _WORD_ALLOWANCE * len(
                tokens[labels]
            )
        yield Word(characters, span, bool(is_doubtful))
