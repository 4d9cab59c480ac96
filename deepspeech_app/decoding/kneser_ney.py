"""Estimating an n-gram model with interpolated, modified Kneser-Ney smoothing, as ARPA text."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from math import log10

Gram = tuple[str, ...]

START = "<s>"
END = "</s>"
UNKNOWN = "<unk>"
SPACE = "<space>"  # a model over characters has this token, and is known by it
WORD_ORDER = 3
CHARACTER_ORDER = 6
_FALLBACK_DISCOUNTS = (0.5, 1.0, 1.5)  # for texts too small or too regular to estimate them from


def estimate(
    texts: list[str], by_character: bool, order: int | None = None, min_count: int = 1
) -> Iterator[str]:
    """The lines of a model of normalised texts. It lists every word.

    A sequence of two or more is listed only if it occurs `min_count` times.
    """
    if not by_character:
        return arpa_lines([text.split() for text in texts], order or WORD_ORDER, (), min_count)
    sentences = [[SPACE if letter == " " else letter for letter in text] for text in texts]
    return arpa_lines(sentences, order or CHARACTER_ORDER, [SPACE], min_count)


def arpa_lines(
    sentences: Sequence[list[str]], order: int, unseen: Iterable[str] = (), min_count: int = 1
) -> Iterator[str]:
    """The lines of a model of these sentences. It also lists the `unseen` words."""
    counts = _adjusted_counts(sentences, order)
    rare = _rare_grams(sentences, order, min_count)
    for word in (UNKNOWN, *unseen):
        counts[0].setdefault((word,), 0)
    kept = [grams.keys() - rare for grams in counts]
    probabilities: dict[Gram, float] = {(): 1 / len(kept[0])}  # unigrams back off to uniform
    backoffs: dict[Gram, float] = {}
    for grams in counts:
        discounts = (0.0, *_discounts(grams))
        totals: dict[Gram, int] = Counter()
        discounted: dict[Gram, float] = defaultdict(float)
        for gram, count in grams.items():
            totals[gram[:-1]] += count
            # A rare n-gram gives all of its share to the order below.
            discounted[gram[:-1]] += count if gram in rare else discounts[min(count, 3)]
        backoffs |= {context: discounted[context] / total for context, total in totals.items()}
        for gram, count in grams.items():
            if gram in rare:
                continue
            own = (count - discounts[min(count, 3)]) / totals[gram[:-1]]
            probabilities[gram] = own + backoffs[gram[:-1]] * probabilities[gram[1:]]

    kept[0].add((START,))
    probabilities[(START,)] = 1e-99  # a context, but never predicted
    return _lines([grams for grams in kept if grams], probabilities, backoffs)


def _lines(
    orders: list[set[Gram]], probabilities: dict[Gram, float], backoffs: dict[Gram, float]
) -> Iterator[str]:
    yield "\\data\\\n"
    yield from (f"ngram {size}={len(grams)}\n" for size, grams in enumerate(orders, 1))
    for size, grams in enumerate(orders, 1):
        yield f"\n\\{size}-grams:\n"
        for gram in sorted(grams):
            has_backoff = gram in backoffs and size < len(orders)
            backoff = f"\t{log10(backoffs[gram]):.6f}" if has_backoff else ""
            yield f"{log10(probabilities[gram]):.6f}\t{' '.join(gram)}{backoff}\n"
    yield "\n\\end\\\n"


def _rare_grams(sentences: Iterable[list[str]], order: int, min_count: int) -> set[Gram]:
    if min_count <= 1:
        return set()
    seen: Counter[Gram] = Counter()
    for words in map(_with_ends, sentences):
        for size in range(2, order + 1):
            seen.update(words[start : start + size] for start in range(len(words) - size + 1))
    return {gram for gram, count in seen.items() if count < min_count}


def _with_ends(sentence: list[str]) -> Gram:
    return (START, *(word for word in sentence if word not in (START, END)), END)


def _adjusted_counts(sentences: Iterable[list[str]], order: int) -> list[Counter[Gram]]:
    """Counts by order. Lower orders use continuation counts, except at a sentence's start."""
    counts: list[Counter[Gram]] = [Counter() for _ in range(order)]
    for words in map(_with_ends, sentences):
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
