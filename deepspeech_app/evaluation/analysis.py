"""The scores of a test set: error rates, kinds of error, and an interval for the WER."""

from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np
from rapidfuzz.distance import Levenshtein

from deepspeech_app.ctc.metrics import ErrorCounts, count_errors

_RESAMPLES = 2000

Column = tuple[str, str]  # a reference token and a hypothesis token; an empty one is a gap


def align(ref: Sequence[str], hyp: Sequence[str]) -> list[Column]:
    """Pair the tokens of two sequences, with the fewest errors."""
    return [
        column
        for _, a, b, c, d in Levenshtein.opcodes(ref, hyp).as_list()
        for column in zip_longest(ref[a:b], hyp[c:d], fillvalue="")
    ]


def speech_scores(pairs: Iterable[tuple[str, str]]) -> dict[str, Any]:
    """The scores of (reference, hypothesis) pairs."""
    total = ErrorCounts()
    kinds = {"replace": 0, "delete": 0, "insert": 0}
    rng = np.random.default_rng(0)
    resampled = np.zeros((2, _RESAMPLES))
    for reference, hypothesis in pairs:
        counts = count_errors(reference, hypothesis)
        total += counts
        # The Poisson bootstrap: each resample takes each utterance a random number of times.
        resampled += np.outer([counts.word_errors, counts.words], rng.poisson(1, _RESAMPLES))
        for edit in Levenshtein.editops(reference.split(), hypothesis.split()):
            kinds[edit.tag] += 1
    rates = total.rates()
    errors, words = resampled[:, resampled[1] > 0]
    wers = 100 * errors / words if len(words) else [rates["wer"]]
    return {
        "wer": rates["wer"],
        "cer": rates["cer"],
        "wer_interval": np.percentile(wers, [2.5, 97.5]).tolist(),
        "substitutions": kinds["replace"],
        "deletions": kinds["delete"],
        "insertions": kinds["insert"],
        "words": total.words,
        "utterances": total.utterances,
    }
