"""Estimating n-gram models with interpolated, modified Kneser-Ney smoothing, as ARPA text.

Several texts may be counted side by side. Each gets a model of its own, and their probabilities
are mixed by weights.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Sentences = Sequence[list[str]]
Numbers = NDArray[np.int64]
Probabilities = list[NDArray[np.float64]]  # for each order, of each n-gram's last word

START = "<s>"
END = "</s>"
UNKNOWN = "<unk>"
_FALLBACK_DISCOUNTS = (0.5, 1.0, 1.5)  # for texts too small or too regular to estimate them from
_LEAST_MASS = 1e-12  # what a context leaves to its backoff is more, but for rounding


class _Level(NamedTuple):
    """The n-grams of one order, sorted. Both `context` and `suffix` point to the order below."""

    context: Numbers  # without its last word
    suffix: Numbers  # without its first
    word: Numbers
    opens: NDArray[np.bool_]  # it begins with <s>
    counts: Numbers  # [texts, n-grams]


@dataclass(frozen=True)
class NgramCounts:
    """How often each n-gram occurs in each of a few texts."""

    vocabulary: list[str]
    levels: list[_Level]

    def probabilities(self, text: int, order: int) -> Probabilities:
        """One text's model, at the n-grams of all the texts."""
        levels = self.levels[:order]
        lower = np.full(1, 1 / (len(self.vocabulary) - 1))  # uniform, without <s>
        found = []
        for level, counts in zip(levels, _adjusted_counts(levels, text), strict=True):
            discounts = _discounts(counts)[counts.clip(max=3)]
            totals = np.bincount(level.context, counts)[level.context]
            freed = np.bincount(level.context, discounts)[level.context]
            backed_off = lower[level.suffix]
            smoothed = (counts - discounts + freed * backed_off) / totals.clip(min=1)
            lower = np.where(totals > 0, smoothed, backed_off)
            found.append(lower)
        return found

    def along(self, text: int, model: Probabilities) -> tuple[NDArray[np.float64], Numbers]:
        """The probabilities that a model gives to a text's words, and how often it gives each."""
        probabilities = []
        repeats = []
        for level, of_level in zip(self.levels, model, strict=False):
            is_longest = level.opens | (of_level is model[-1])
            rows = np.flatnonzero(is_longest & (level.counts[text] > 0))
            probabilities.append(of_level[rows])
            repeats.append(level.counts[text, rows])
        return np.concatenate(probabilities), np.concatenate(repeats)

    def arpa_lines(
        self, weights: Sequence[float] = (1.0,), min_counts: Sequence[int] = (1,)
    ) -> Iterator[str]:
        """The lines of the mix of the texts' models. It lists every word.

        A longer n-gram is listed if some text has it as often as that text's `min_counts`.
        """
        order = len(self.levels)
        models = [self.probabilities(text, order) for text in range(len(weights))]
        mixed = [np.average(each, 0, weights) for each in zip(*models, strict=True)]
        mixed[0][self.vocabulary.index(START)] = 1e-99  # a context, but never predicted
        return self._lines(self.listed(min_counts), mixed)

    def listed(self, min_counts: Sequence[int]) -> list[Numbers]:
        """The n-grams that `arpa_lines` lists, for each order that has any."""
        needed = np.array(min_counts)[:, None]
        longer = [np.flatnonzero((level.counts >= needed).any(0)) for level in self.levels[1:]]
        return [self.levels[0].word, *filter(len, longer)]

    def _lines(self, kept: list[Numbers], model: Probabilities) -> Iterator[str]:
        yield "\\data\\\n"
        yield from (f"ngram {size}={len(rows)}\n" for size, rows in enumerate(kept, 1))
        spelled = {0: ""}  # each n-gram of the order below, and a space
        for below, rows in enumerate(kept):
            yield f"\n\\{below + 1}-grams:\n"
            level = self.levels[below]
            pairs = zip(level.context[rows].tolist(), level.word[rows].tolist(), strict=True)
            grams = [spelled[context] + self.vocabulary[word] for context, word in pairs]
            backoffs = {}
            if below + 1 < len(kept):
                backoffs = _backoffs(self.levels[below + 1], kept[below + 1], *model[below:][:2])
            scores = np.log10(model[below][rows]).tolist()
            for row, gram, score in zip(rows.tolist(), grams, scores, strict=True):
                backoff = f"\t{backoffs[row]:.6f}" if row in backoffs else ""
                yield f"{score:.6f}\t{gram}{backoff}\n"
            spelled = {row: f"{gram} " for row, gram in zip(rows.tolist(), grams, strict=True)}
        yield "\n\\end\\\n"


def count_ngrams(texts: Sequence[Sentences], order: int, vocabulary: Iterable[str]) -> NgramCounts:
    """Count the n-grams of each text, up to that order. Other words count as <unk>."""
    words = sorted({START, END, UNKNOWN, *vocabulary})
    tokens, places, sources = _as_numbers(texts, words)

    def counted(grams: Numbers, ends: Numbers, size: int) -> Numbers:
        flat = np.bincount(sources[ends] * size + grams[ends], minlength=len(texts) * size)
        return flat.reshape(len(texts), size)

    grams = tokens  # the n-gram of the current order that ends at each token
    root = np.zeros(len(words), np.int64)
    opens = np.array([word == START for word in words])
    counts = counted(grams, np.flatnonzero(places), len(words))
    levels = [_Level(root, root, np.arange(len(words)), opens, counts)]
    for size in range(2, order + 1):
        ends = np.flatnonzero(places >= size - 1)
        if not len(ends):
            break
        keys = grams[ends - 1] * len(words) + tokens[ends]
        keys, firsts, numbers = np.unique(keys, return_index=True, return_inverse=True)
        context, word = np.divmod(keys, len(words))
        suffix = grams[ends[firsts]]
        grams = np.zeros_like(tokens)
        grams[ends] = numbers
        opens = opens[context]
        levels.append(_Level(context, suffix, word, opens, counted(grams, ends, len(keys))))
    return NgramCounts(words, levels)


def _as_numbers(texts: Sequence[Sentences], words: list[str]) -> tuple[Numbers, Numbers, Numbers]:
    """All sentences end to end: each token's number, its place in its sentence, and its text."""
    numbers = {word: number for number, word in enumerate(words)}
    start = numbers.pop(START)
    end = numbers.pop(END)
    unknown = numbers[UNKNOWN]
    tokens = []
    lengths = []
    for text in texts:
        for sentence in text:
            inner = [numbers.get(word, unknown) for word in sentence if word not in (START, END)]
            tokens += [start, *inner, end]
            lengths.append(len(inner) + 2)
    firsts = np.cumsum(lengths) - lengths
    places = np.arange(len(tokens)) - np.repeat(firsts, lengths)
    sources = np.repeat(np.arange(len(texts)), [len(text) for text in texts])
    return np.array(tokens), places, np.repeat(sources, lengths)


def _adjusted_counts(levels: list[_Level], text: int) -> Iterator[Numbers]:
    """Below the highest order, an n-gram counts the different words that come before it."""
    for level, above in pairwise(levels):
        before = np.bincount(above.suffix[above.counts[text] > 0], minlength=len(level.word))
        yield np.where(level.opens, level.counts[text], before)
    yield levels[-1].counts[text]


def _discounts(counts: Numbers) -> NDArray[np.float64]:
    """The discounts for counts of 0, 1, 2, and 3 or more, after Chen and Goodman (1998)."""
    times = np.bincount(counts.clip(max=5), minlength=5)
    if not times[1:5].all():
        return np.array([0, *_FALLBACK_DISCOUNTS])
    ratio = times[1] / (times[1] + 2 * times[2])
    discounts = [k - (k + 1) * ratio * times[k + 1] / times[k] for k in (1, 2, 3)]
    return np.array([0, *(discounts if min(discounts) > 0 else _FALLBACK_DISCOUNTS)])


def _backoffs(
    level: _Level, kept: Numbers, lower: NDArray[np.float64], own: NDArray[np.float64]
) -> dict[int, float]:
    """For each context of these n-grams, the log of the weight that makes its words sum to 1."""
    contexts, places = np.unique(level.context[kept], return_inverse=True)
    left = 1 - np.bincount(places, own[kept])
    left_below = 1 - np.bincount(places, lower[level.suffix[kept]])
    weights = np.log10(left.clip(min=_LEAST_MASS) / left_below.clip(min=_LEAST_MASS))
    return dict(zip(contexts.tolist(), weights.tolist(), strict=True))
