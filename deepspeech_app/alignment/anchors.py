"""Anchors: places where what a model heard is surely a certain part of a long text.

Each window of the heard labels votes for a place in the text with the n-grams that the two share.
A place counts if it resembles the window far more than chance would. The longest chain of such
places that keeps both orders is the result. The cost is linear in the length of the recording.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from rapidfuzz.distance import Indel

Labels = NDArray[np.int64]

WINDOW = 64  # labels
_DRIFT = 12  # labels that insertions and deletions may shift a match by, within a window
_PLACES = 4  # tried for each window, since a text may repeat itself
_CHANCE_HITS = 24  # for each n-gram; n grows with the text to stay below this
_LIKELY_DEVIATIONS = 3.5  # above the similarity of unrelated passages
_SURE_DEVIATIONS = 7.0


class Anchor(NamedTuple):
    """An index into the heard labels, and the one into the text that it matches."""

    heard: int
    written: int


def find_anchors(heard: Labels, written: Labels) -> list[Anchor]:
    """The anchors, in which both indices rise strictly. A negative label matches nothing."""
    if min(len(heard), len(written)) < 2 * WINDOW:
        return []
    size, places = _index(written.tolist())
    chance, deviation = _chance_similarity(heard, written)
    found: list[dict[Anchor, float]] = []  # for each window, in deviations above chance
    for start in range(0, len(heard) - WINDOW + 1, WINDOW):
        window = heard[start : start + WINDOW].tolist()
        found.append({})
        for inside, place in _voted_places(window, size, places):
            passage = written[max(place - inside, 0) : place - inside + WINDOW].tolist()
            excess = (Indel.normalized_similarity(window, passage) - chance) / deviation
            if excess > _LIKELY_DEVIATIONS:
                found[-1][Anchor(start + inside, place)] = excess
    return _longest_chain(list(_confirmed(found)))


def _confirmed(found: list[dict[Anchor, float]]) -> Iterator[Anchor]:
    """The places that are sure, or that a neighbour agrees with. Others may be chance."""
    for number, own in enumerate(found):
        neighbours = found[max(number - 2, 0) : number] + found[number + 1 : number + 3]
        others = [anchor for each in neighbours for anchor in each]
        # In falling order, so that the chain can take only one place for each window.
        for anchor in sorted(own, key=lambda anchor: -anchor.written):
            # A weak model hears fewer labels than there are.
            rates = ((w - anchor.written) / (h - anchor.heard) for h, w in others)
            agrees = any(0.6 < rate < 1.8 for rate in rates)
            if agrees or own[anchor] > _SURE_DEVIATIONS:
                yield anchor


def _index(written: list[int]) -> tuple[int, dict[tuple[int, ...], list[int]]]:
    """The shortest n-grams that are rare enough, and where each one occurs."""
    for size in range(1, 13):
        places = defaultdict(list)
        for place, gram in enumerate(_grams(written, size)):
            if min(gram) >= 0:
                places[gram].append(place)
        if sum(len(each) ** 2 for each in places.values()) <= _CHANCE_HITS * len(written):
            break
    return size, {gram: each for gram, each in places.items() if len(each) <= 20 * _CHANCE_HITS}


def _grams(labels: list[int], size: int) -> Iterator[tuple[int, ...]]:
    return zip(*(labels[shift:] for shift in range(size)), strict=False)


def _chance_similarity(heard: Labels, written: Labels) -> tuple[float, float]:
    """The median and the standard deviation of the similarity of unrelated windows."""
    rng = np.random.default_rng(0)
    starts = rng.integers([len(heard) - WINDOW, len(written) - WINDOW], size=(300, 2))
    similarities = [
        Indel.normalized_similarity(heard[a:][:WINDOW].tolist(), written[b:][:WINDOW].tolist())
        for a, b in starts
    ]
    # Quantiles, since some of the pairs belong together by chance.
    low, middle, high = np.percentile(similarities, [16, 50, 84])
    return float(middle), max(float(high - low) / 2, 1 / WINDOW)


def _voted_places(
    window: list[int], size: int, places: dict[tuple[int, ...], list[int]]
) -> Iterator[tuple[int, int]]:
    """For each of the best places, a shared n-gram's index in the window and in the text."""
    grams = enumerate(_grams(window, size))
    hits = np.array([(at, place) for at, gram in grams for place in places.get(gram, ())])
    if not len(hits):
        return
    hits = hits[np.argsort(hits[:, 1] - hits[:, 0], kind="stable")]
    shifts = hits[:, 1] - hits[:, 0]
    votes = np.searchsorted(shifts, shifts + _DRIFT, "right") - np.arange(len(shifts))
    for _ in range(_PLACES):
        best = int(votes.argmax())
        if not votes[best]:
            return
        inside, place = hits[best + votes[best] // 2].tolist()
        yield inside, place
        votes[np.abs(shifts - shifts[best]) <= 2 * _DRIFT] = 0


def _longest_chain(candidates: list[Anchor]) -> list[Anchor]:
    """The longest rising subsequence, by patience sorting."""
    ends: list[int] = []  # for each length, the candidate that ends such a chain earliest
    previous: list[int] = []
    for number, anchor in enumerate(candidates):
        length = bisect_left(ends, anchor.written, key=lambda end: candidates[end].written)
        previous.append(ends[length - 1] if length else -1)
        ends[length : length + 1] = [number]
    chain = []
    number = ends[-1] if ends else -1
    while number >= 0:
        chain.append(candidates[number])
        number = previous[number]
    return chain[::-1]
