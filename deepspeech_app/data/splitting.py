"""Holding speech out of training. `train` and `prepare` both split this way.

Speakers, or else recordings, are taken in the order of a hash. So the split depends neither on
the order of the rows nor on their paths, and more data moves few of them.
"""

import hashlib
import re
from collections.abc import Mapping
from enum import IntEnum
from functools import lru_cache

import numpy as np

from deepspeech_app.data.seeding import RandomStream, keyed_seed
from deepspeech_app.data.spans import Indices, Mask, Seconds, Spans, voice


class Side(IntEnum):
    """The part of a split that a row is in. Checkpoints store these numbers."""

    UNDECIDED = -1
    TRAIN = 0
    VAL = 1
    TEST = 2
    UNUSED = 3


SIDE_NAMES = {
    **dict.fromkeys(("train", "training"), Side.TRAIN),
    **dict.fromkeys(("val", "valid", "validation", "dev"), Side.VAL),
    **dict.fromkeys(("test", "testing", "eval"), Side.TEST),
}

UNKNOWN_SPLIT = "its split is none of train, val and test"

_MIN_SPEAKERS = 3  # to split by
# How near a held-out set comes to the size that was asked for, as factors of that size.
_ENOUGH = 0.75
_LEAST = 0.5
_MOST = 3.0


@lru_cache(maxsize=256)
def stated_side(cell: str) -> Side:
    """The side that a cell of a `split` column names, as in dev-clean. UNUSED if it is unknown."""
    if not cell:
        return Side.UNDECIDED
    words = re.split(r"[\W_]", cell.lower())
    return next((SIDE_NAMES[word] for word in words if word in SIDE_NAMES), Side.UNUSED)


def split(
    spans: Spans, shares: Mapping[Side, float], seed: int, earlier: Indices, is_draft: Mask
) -> Indices:
    """Each row's side. The shares are by duration. A row keeps its side in `earlier`, if any.

    A model's own text is no reference, so no draft is held out.
    """
    if is_draft.all():
        return np.full(len(spans), Side.TRAIN, np.int64)
    groupings = [spans.audio, spans.keys(), np.arange(len(spans))]  # the last parts duplicates
    if len(spans.voices()) >= _MIN_SPEAKERS:
        groupings.insert(0, _speaker_keys(spans))
    salt = keyed_seed(seed, RandomStream.HOLD_OUT)
    orders = [_scrambled(keys, salt) for keys in groupings]
    sides = np.where(is_draft, Side.UNUSED, earlier)
    seconds = spans.seconds[~is_draft].sum()
    for side, share in shares.items():
        # From the two ends, so that one set's growth does not push rows out of the other.
        ranks = orders if side is Side.VAL else [-order for order in orders]
        is_held = _hold_out(ranks, spans.seconds, sides, side, share * seconds)
        sides[is_held] = side
    sides[is_draft | (sides == Side.UNDECIDED)] = Side.TRAIN
    return sides


def _hold_out(
    groupings: list[Indices], seconds: Seconds, sides: Indices, side: Side, wanted: float
) -> Mask:
    """The rows for one side, by the first grouping that fits."""
    for ranks in groupings:
        if (is_held := _whole_groups(ranks, seconds, sides, side, wanted)) is not None:
            return is_held
    if (sides == side).any():
        return np.asarray(sides == side)
    if (sides == Side.TRAIN).any():  # too little is new, so some rows have to change sides
        freed = np.where(sides == Side.TRAIN, Side.UNDECIDED, sides)
        return _hold_out(groupings, seconds, freed, side, wanted)
    # Every row is too long for the share. One is held out, unless it is the last.
    ranks = groupings[-1]
    free = np.unique(ranks[sides == Side.UNDECIDED])
    return np.isin(ranks, free[:-1][:1])


def _whole_groups(
    ranks: Indices, seconds: Seconds, sides: Indices, side: Side, wanted: float
) -> Mask | None:
    """Rows of equal rank are a group. None if whole groups cannot come near `wanted` seconds."""
    _, group = np.unique(ranks, return_inverse=True)
    sizes = np.bincount(group, seconds).astype(np.float64)
    is_new = sides == Side.UNDECIDED
    is_held = np.bincount(group, sides == side) > 0
    is_elsewhere = np.bincount(group, ~is_new & (sides != side)) > 0
    if (is_held & is_elsewhere).any() or seconds[is_held[group] & is_new].sum() > _MOST * wanted:
        return None
    had_rows = is_held.any()
    free = np.flatnonzero(~is_held & ~is_elsewhere)
    chosen = _first_that_fit(free, sizes, sizes[is_held].sum(), wanted)
    if len(chosen) == len(free) and not (sides == Side.TRAIN).any():
        chosen = chosen[:-1]  # something must be left to train on
    is_held[chosen] = True
    if had_rows or sizes[is_held].sum() >= _LEAST * wanted:
        return is_held[group]
    return None


def _first_that_fit(groups: Indices, sizes: Seconds, total: float, wanted: float) -> list[int]:
    """The groups that bring `total` near `wanted`."""
    chosen = []
    too_large = []
    for group in groups.tolist():
        if total + sizes[group] / 2 < wanted:
            chosen.append(group)
            total += sizes[group]
        elif total >= _ENOUGH * wanted:
            break
        elif total + sizes[group] <= _MOST * wanted:
            too_large.append(group)
    if total < _LEAST * wanted:
        fitting = [group for group in too_large if total + sizes[group] <= _MOST * wanted]
        chosen += fitting[:1]
    return chosen


def _speaker_keys(spans: Spans) -> Indices:
    """A row without a speaker goes with the rest of its recording."""
    numbers = {name: _number(voice(name)) for name in set(spans.speakers)}
    keys = np.array([numbers[name] for name in spans.speakers], np.int64)
    return np.where(keys == _number(""), spans.audio, keys)


def _number(name: str) -> int:
    return int.from_bytes(hashlib.sha256(name.encode(errors="surrogatepass")).digest()[:7])


def _scrambled(keys: Indices, salt: int) -> Indices:
    """A hash of each key. This is SplitMix64's mixing, which works on whole arrays."""
    bits = keys.astype(np.uint64) + np.uint64(salt)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    bits ^= bits >> np.uint64(31)
    return np.asarray(bits >> np.uint64(1), np.int64)
