"""The scores of a test set: error rates, kinds of error, and an interval for the WER."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any

import numpy as np
from rapidfuzz.distance import Levenshtein

from deepspeech_app.ctc.metrics import ErrorCounts, count_errors

_RESAMPLES = 2000

Column = tuple[str, str]  # a reference token and a hypothesis token; an empty one is a gap


def align(ref: Sequence[str], hyp: Sequence[str]) -> list[Column]:
    return [
        column
        for _, a, b, c, d in Levenshtein.opcodes(ref, hyp).as_list()
        for column in zip_longest(ref[a:b], hyp[c:d], fillvalue="")
    ]


@dataclass
class Analysis:
    errors: ErrorCounts = field(default_factory=ErrorCounts)
    kinds: Counter[str] = field(default_factory=Counter)

    def __post_init__(self) -> None:
        self._rng = np.random.default_rng(0)
        self._resampled = np.zeros((2, _RESAMPLES))  # errors and words

    def add(self, reference: str, hypothesis: str) -> None:
        errors = count_errors(reference, hypothesis)
        self.errors += errors
        # The Poisson bootstrap: each resample takes each utterance a random number of times.
        times = self._rng.poisson(1, _RESAMPLES)
        self._resampled += np.outer([errors.word_errors, errors.words], times)
        self.kinds.update(
            "substitutions" if ref and hyp else "deletions" if ref else "insertions"
            for ref, hyp in align(reference.split(), hypothesis.split())
            if ref != hyp
        )

    def scores(self) -> dict[str, Any]:
        rates, (errors, words) = self.errors.rates(), self._resampled
        resampled = 100 * errors[words > 0] / words[words > 0] if words.any() else [rates["wer"]]
        return {
            "wer": rates["wer"],
            "cer": rates["cer"],
            "wer_interval": np.percentile(resampled, [2.5, 97.5]).tolist(),
            **{kind: self.kinds[kind] for kind in ("substitutions", "deletions", "insertions")},
            "words": self.errors.words,
            "utterances": self.errors.utterances,
        }
