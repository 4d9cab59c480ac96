"""Prefix beam search in plain Python, on KenLM, to compare the compiled search with."""

import bisect
import heapq
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from math import exp, inf, log, log1p
from typing import Any

import numpy as np


class KenLmWords:
    """`path` is a strict ARPA file: no preamble, tabs between fields, and order 2 or more."""

    def __init__(self, path):
        from flashlight.lib.text.decoder.kenlm import KenLM
        from flashlight.lib.text.dictionary import Dictionary

        self.dictionary, words = Dictionary(), ["<unk>"]
        with open(path, encoding="utf-8") as file:
            for line in file:
                if line.startswith("\\2-grams:"):
                    break
                words += line.split()[1:2] if "\t" in line else []
        self.words = list(dict.fromkeys(words))
        for word in self.words:
            self.dictionary.add_entry(word)
        self.model = KenLM(str(path), self.dictionary)
        self._numbers = {word.casefold(): number for number, word in enumerate(self.words)}
        self._sorted = sorted(self._numbers)

    def start(self):
        return self.model.start(False)

    def score(self, context, word):
        context, score = self.model.score(context, self._numbers.get(word.casefold(), 0))
        return context, max(score, -20) * log(10)

    def finish(self, context):
        return max(self.model.finish(context)[1], -20) * log(10)

    def knows(self, word):
        return word.casefold() in self._numbers

    def has_prefix(self, letters):
        letters = letters.casefold()
        place = bisect.bisect_left(self._sorted, letters)
        return place < len(self._sorted) and self._sorted[place].startswith(letters)


@dataclass(eq=False, slots=True)
class _Prefix:
    parent: "_Prefix | None"
    label: int
    context: Any  # the language model's state after the complete words
    partial: str = ""  # the word being spelled
    words_score: float = 0.0  # the language-model score of the complete words
    bonus: float = 0.0  # the same, plus any penalty for the partial word
    children: dict[int, "_Prefix"] = field(default_factory=dict)

    def labels(self) -> list[int]:
        prefix, labels = self, []
        while prefix.parent:
            labels.append(prefix.label)
            prefix = prefix.parent
        return labels[::-1]


def _log_add(a: float, b: float) -> float:
    """Add two probabilities that are given as logarithms."""
    if a < b:
        a, b = b, a
    return a if b == -inf else a + log1p(exp(b - a))


@dataclass(frozen=True)
class ReferenceSearch:
    pieces: tuple  # the text of each label; words are separated by spaces
    blank: int
    config: Any
    lm: KenLmWords | None = None
    # Labels and hypotheses this many nats below the best are pruned, even if the beam has room.
    label_margin: float = 10.0
    beam_margin: float = 20.0

    def __call__(self, log_probs):
        """The best `top_paths` different texts, best first."""
        root = _Prefix(None, self.blank, self.lm and self.lm.start())
        beam = {root: [0.0, -inf]}  # the paths that end in a blank, and those that do not
        for row in log_probs:
            beam = self._advance(beam, self._candidates(row))
        scored = [(_log_add(*paths) + self._final_bonus(end), end) for end, paths in beam.items()]
        ranked = sorted(scored, key=lambda pair: -pair[0])
        texts: dict = {}
        for score, prefix in ranked:
            labels = prefix.labels()
            words = "".join(self.pieces[label] for label in labels).split()
            texts.setdefault(" ".join(words), (labels, score))
            if len(texts) == self.config.top_paths:
                break
        return list(texts.values())

    @cached_property
    def _weights(self):
        return self.config.weights

    def _candidates(self, row) -> list[tuple[int, float]]:
        labels = np.flatnonzero(row >= row.max() - self.label_margin)
        labels = labels[np.argsort(-row[labels])[: self.config.cutoff_top_n]]
        return list(zip(labels.tolist(), row[labels].tolist(), strict=True))

    def _advance(
        self, beam: dict[_Prefix, list[float]], candidates: list[tuple[int, float]]
    ) -> dict[_Prefix, list[float]]:
        extended: dict[_Prefix, list[float]] = defaultdict(lambda: [-inf, -inf])
        floor = None
        for prefix, (after_blank, after_label) in beam.items():  # best first
            total = _log_add(after_blank, after_label)
            if floor is None:
                floor = total + prefix.bonus + candidates[0][1] - self.beam_margin
            for label, score in candidates:
                if total + prefix.bonus + score < floor:
                    break
                if label == self.blank:
                    extended[prefix][0] = total + score
                    continue
                before = total
                if label == prefix.label:  # a repeat is a new label only after a blank
                    paths, before = extended[prefix], after_blank
                    paths[1] = _log_add(paths[1], after_label + score)
                paths = extended[prefix.children.get(label) or self._extend(prefix, label)]
                paths[1] = _log_add(paths[1], before + score)
        possible = (item for item in extended.items() if max(item[1]) > -inf)
        best = heapq.nlargest(
            self.config.beam_width, possible, key=lambda item: _log_add(*item[1]) + item[0].bonus
        )
        return dict(best)

    def _extend(self, prefix: _Prefix, label: int) -> _Prefix:
        child = prefix.children[label] = _Prefix(prefix, label, prefix.context)
        if self.lm:
            *words, child.partial = (prefix.partial + self.pieces[label]).split(" ")
            child.words_score = prefix.words_score
            for word in filter(None, words):
                child.context, score = self._score_word(self.lm, child.context, word)
                child.words_score += score
            # The penalty applies once no known word can match, which keeps misspellings out.
            is_unknown = not self.lm.has_prefix(child.partial)
            child.bonus = child.words_score - self._weights.unknown_penalty * is_unknown
        return child

    def _score_word(self, lm: KenLmWords, context: Any, word: str) -> tuple[Any, float]:
        context, score = lm.score(context, word)
        penalty = self._weights.unknown_penalty * (not lm.knows(word))
        return context, self._weights.alpha * score + self._weights.beta - penalty

    def _final_bonus(self, prefix: _Prefix) -> float:
        if not self.lm:
            return 0.0
        context, score = prefix.context, 0.0
        if prefix.partial:
            context, score = self._score_word(self.lm, context, prefix.partial)
        return prefix.words_score + score + self._weights.alpha * self.lm.finish(context)
