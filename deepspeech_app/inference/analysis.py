"""What went wrong over a test set, gathered in memory that does not grow with it."""

import heapq
from collections import Counter
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np
from rapidfuzz.distance import Levenshtein

from deepspeech_app.ctc.scoring import Errors, count_errors

WORST_KEPT = 50
_RESAMPLES = 2000
_CONFUSIONS_KEPT = 20_000

Column = tuple[str | None, str | None]  # a reference word and a hypothesis word; None is a gap


class Miss(NamedTuple):
    errors: int
    name: str
    reference: str
    hypothesis: str


def align_words(reference: str, hypothesis: str) -> list[Column]:
    said, heard = reference.split(), hypothesis.split()
    return [
        column
        for _, start, end, heard_start, heard_end in Levenshtein.opcodes(said, heard).as_list()
        for column in zip_longest(said[start:end], heard[heard_start:heard_end])
    ]


@dataclass
class Analysis:
    errors: Errors = field(default_factory=Errors)
    kinds: Counter[str] = field(default_factory=Counter)
    confusions: Counter[Column] = field(default_factory=Counter)
    worst: list[Miss] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._rng = np.random.default_rng(0)
        self._resampled = np.zeros((2, _RESAMPLES))  # errors and words

    def add(self, name: str, reference: str, hypothesis: str) -> None:
        errors = count_errors(reference, hypothesis)
        self.errors += errors
        # The Poisson bootstrap: each resample takes each utterance a random number of times.
        times = self._rng.poisson(1, _RESAMPLES)
        self._resampled += np.outer([errors.word_errors, errors.words], times)
        if not errors.word_errors:
            return
        for said, heard in align_words(reference, hypothesis):
            if said != heard:
                kind = "substitutions" if said and heard else "deletions" if said else "insertions"
                self.kinds[kind] += 1
                self.confusions[said, heard] += 1
        if len(self.confusions) > _CONFUSIONS_KEPT:
            self.confusions = Counter(dict(self.confusions.most_common(_CONFUSIONS_KEPT // 2)))
        keep = heapq.heappush if len(self.worst) < WORST_KEPT else heapq.heappushpop
        keep(self.worst, Miss(errors.word_errors, name, reference, hypothesis))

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
