"""CTC prefix beam search, with an optional language model of words.

A hypothesis scores  ln P(labels | audio) + alpha ln P(words) + beta words - penalty unknown words,
where the first term sums over every alignment that the beam has kept.
"""

import heapq
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from math import exp, inf, log1p
from typing import Any, NamedTuple

import numpy as np

from deepspeech_app.config.decoding import LmConfig
from deepspeech_app.ctc.alignment import LogProbs
from deepspeech_app.ctc.language_model import LanguageModel


class Hypothesis(NamedTuple):
    labels: list[int]
    score: float


@dataclass(eq=False, slots=True)
class _Prefix:
    parent: "_Prefix | None"
    label: int
    context: Any  # the language model's state after the whole words
    partial: str = ""  # the word being spelled
    settled: float = 0.0  # the score of the whole words
    bonus: float = 0.0  # and of the partial word, as far as can be told
    children: dict[int, "_Prefix"] = field(default_factory=dict)

    def labels(self) -> list[int]:
        prefix, labels = self, []
        while prefix.parent:
            labels.append(prefix.label)
            prefix = prefix.parent
        return labels[::-1]


def _add(a: float, b: float) -> float:
    """The sum of two probabilities, in logarithms."""
    if a < b:
        a, b = b, a
    return a if b == -inf else a + log1p(exp(b - a))


@dataclass(frozen=True)
class BeamSearch:
    pieces: Sequence[str]  # what each label writes; spaces part the words
    blank: int
    config: LmConfig
    lm: LanguageModel | None = None
    # What is this far behind the best, in nats, is dropped even where the beam has room.
    label_margin: float = 10.0
    beam_margin: float = 20.0

    def __call__(self, log_probs: LogProbs) -> list[Hypothesis]:
        """The best `top_paths` different texts, best first."""
        root = _Prefix(None, self.blank, self.lm and self.lm.start())
        beam = {root: [0.0, -inf]}  # the paths that end in a blank, and those that do not
        for row in log_probs:
            beam = self._advance(beam, self._candidates(row))
        ranked = sorted(
            ((_add(*paths) + self._final_bonus(prefix), prefix) for prefix, paths in beam.items()),
            key=lambda pair: -pair[0],
        )
        texts: dict[str, Hypothesis] = {}
        for score, prefix in ranked:
            labels = prefix.labels()
            words = "".join(self.pieces[label] for label in labels).split()
            texts.setdefault(" ".join(words), Hypothesis(labels, score))
            if len(texts) == self.config.top_paths:
                break
        return list(texts.values())

    def _candidates(self, row: LogProbs) -> list[tuple[int, float]]:
        labels = np.flatnonzero(row >= row.max() - self.label_margin)
        labels = labels[np.argsort(-row[labels])[: self.config.cutoff_top_n]]
        return list(zip(labels.tolist(), row[labels].tolist(), strict=True))

    def _advance(
        self, beam: dict[_Prefix, list[float]], candidates: list[tuple[int, float]]
    ) -> dict[_Prefix, list[float]]:
        grown: dict[_Prefix, list[float]] = defaultdict(lambda: [-inf, -inf])
        floor = None
        for prefix, (after_blank, after_label) in beam.items():  # best first
            total = _add(after_blank, after_label)
            if floor is None:
                floor = total + prefix.bonus + candidates[0][1] - self.beam_margin
            for label, score in candidates:
                if total + prefix.bonus + score < floor:
                    break
                if label == self.blank:
                    grown[prefix][0] = total + score
                    continue
                before = total
                if label == prefix.label:  # a repeat is a new label only after a blank
                    paths, before = grown[prefix], after_blank
                    paths[1] = _add(paths[1], after_label + score)
                paths = grown[prefix.children.get(label) or self._extend(prefix, label)]
                paths[1] = _add(paths[1], before + score)
        possible = (item for item in grown.items() if max(item[1]) > -inf)
        best = heapq.nlargest(
            self.config.beam_width, possible, key=lambda item: _add(*item[1]) + item[0].bonus
        )
        return dict(best)

    def _extend(self, prefix: _Prefix, label: int) -> _Prefix:
        child = prefix.children[label] = _Prefix(prefix, label, prefix.context)
        if self.lm:
            *words, child.partial = (prefix.partial + self.pieces[label]).split(" ")
            child.settled = prefix.settled
            for word in filter(None, words):
                child.context, score = self._score_word(self.lm, child.context, word)
                child.settled += score
            # Charged as soon as it is certain, so that misspellings do not crowd the beam.
            is_doomed = not self.lm.can_begin(child.partial)
            child.bonus = child.settled - self.config.unknown_penalty * is_doomed
        return child

    def _score_word(self, lm: LanguageModel, context: Any, word: str) -> tuple[Any, float]:
        context, score = lm.score(context, word)
        penalty = self.config.unknown_penalty * (not lm.knows(word))
        return context, self.config.alpha * score + self.config.beta - penalty

    def _final_bonus(self, prefix: _Prefix) -> float:
        if not self.lm:
            return 0.0
        context, score = prefix.context, 0.0
        if prefix.partial:
            context, score = self._score_word(self.lm, context, prefix.partial)
        return prefix.settled + score + self.config.alpha * self.lm.finish(context)
