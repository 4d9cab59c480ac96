"""Estimating an n-gram model with interpolated, modified Kneser-Ney smoothing, as ARPA text."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from math import log10

Gram = tuple[str, ...]

START, END, UNKNOWN = "<s>", "</s>", "<unk>"
SPACE = "<space>"  # a model over characters has this token, and is known by it
WORD_ORDER, CHARACTER_ORDER = 3, 6
_FALLBACK_DISCOUNTS = (0.5, 1.0, 1.5)  # for texts too small or too regular to estimate them from


def estimate(texts: list[str], by_character: bool, order: int | None = None) -> Iterator[str]:
    """The lines of a model of normalised texts."""
    if not by_character:
        return arpa_lines((text.split() for text in texts), order or WORD_ORDER)
    sentences = ([SPACE if letter == " " else letter for letter in text] for text in texts)
    return arpa_lines(sentences, order or CHARACTER_ORDER, SPACE)


def arpa_lines(sentences: Iterable[list[str]], order: int, *unseen: str) -> Iterator[str]:
    counts = _adjusted_counts(sentences, order)
    for word in (UNKNOWN, *unseen):
        counts[0].setdefault((word,), 0)
    probabilities: dict[Gram, float] = {(): 1 / len(counts[0])}  # unigrams back off to uniform
    backoffs: dict[Gram, float] = {}
    for grams in counts:
        discounts = (0.0, *_discounts(grams))
        totals: dict[Gram, int] = Counter()
        discounted: dict[Gram, float] = defaultdict(float)
        for gram, count in grams.items():
            totals[gram[:-1]] += count
            discounted[gram[:-1]] += discounts[min(count, 3)]
        backoffs |= {context: discounted[context] / total for context, total in totals.items()}
        for gram, count in grams.items():
            own = (count - discounts[min(count, 3)]) / totals[gram[:-1]]
            probabilities[gram] = own + backoffs[gram[:-1]] * probabilities[gram[1:]]

    counts[0][(START,)], probabilities[(START,)] = 0, 1e-99  # a context, but never predicted
    yield "\\data\\\n"
    yield from (f"ngram {size}={len(grams)}\n" for size, grams in enumerate(counts, 1))
    for size, grams in enumerate(counts, 1):
        yield f"\n\\{size}-grams:\n"
        for gram in sorted(grams):
            backoff = f"\t{log10(backoffs[gram]):.6f}" if gram in backoffs else ""
            yield f"{log10(probabilities[gram]):.6f}\t{' '.join(gram)}{backoff}\n"
    yield "\n\\end\\\n"


def _adjusted_counts(sentences: Iterable[list[str]], order: int) -> list[Counter[Gram]]:
    """Counts by order. Lower orders use continuation counts, except at a sentence's start."""
    counts: list[Counter[Gram]] = [Counter() for _ in range(order)]
    for sentence in sentences:
        words = (START, *(word for word in sentence if word not in (START, END)), END)
        for end in range(2, len(words) + 1):
            gram = words[max(0, end - order) : end]
            counts[len(gram) - 1][gram] += 1
    for size in range(order - 1, 0, -1):
        counts[size - 1].update(gram[1:] for gram in counts[size])
    return [grams for grams in counts if grams]


def _discounts(grams: Counter[Gram]) -> tuple[float, ...]:
    """The discounts for counts of 1, 2, and 3 or more, after Chen and Goodman (1998)."""
    count_of_counts = Counter(grams.values())
    if not all(count_of_counts[count] for count in (1, 2, 3, 4)):
        return _FALLBACK_DISCOUNTS
    ratio = count_of_counts[1] / (count_of_counts[1] + 2 * count_of_counts[2])
    discounts = tuple(
        k - (k + 1) * ratio * count_of_counts[k + 1] / count_of_counts[k] for k in (1, 2, 3)
    )
    return discounts if min(discounts) > 0 else _FALLBACK_DISCOUNTS
