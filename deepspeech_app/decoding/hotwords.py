"""Phrases to favour, as an Aho-Corasick automaton over the letters of a hypothesis.

A phrase earns the weight for each of its letters, once it is complete. On the way it has credit,
which keeps it in the beam and is taken back if the match fails.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from deepspeech_app.decoding.trie import Indices, Trie, parents_of, spell
from deepspeech_app.text.scripts import UNSPACED

_SPACE = ord(" ")


class Hotwords(NamedTuple):
    """The automaton. Each array has an entry for each node of the trie."""

    trie: Trie
    fallback: Indices  # the node of the longest suffix, from which a failed match goes on
    reward: NDArray[np.float64]  # for reaching the node
    credit: NDArray[np.float64]
    is_hot: NDArray[np.bool_]  # whether the last word is, so far, part of a phrase
    start: int  # the node at the start of the text
    weight: float  # of one letter


def build_hotwords(phrases: Sequence[str], weight: float) -> Hotwords:
    """Build the automaton for phrases that are spelled as the model would write them."""
    trie, ends = spell([_with_boundaries(phrase.casefold()) for phrase in phrases])
    symbols = trie.symbol.tolist()
    parents = parents_of(trie).tolist()
    complete = set(ends.tolist())
    children = {(parents[node], symbols[node]): node for node in range(1, len(symbols))}
    fallback = [0]
    paid = [0]  # in letters
    unpaid = [0]
    is_hot = [False]
    for node in range(1, len(symbols)):  # parents and suffixes come first
        parent = parents[node]
        symbol = symbols[node]
        suffix = fallback[parent]
        while suffix and (suffix, symbol) not in children:
            suffix = fallback[suffix]
        fallback.append(children.get((suffix, symbol), 0) if parent else 0)
        letters = unpaid[parent] if symbol == _SPACE else unpaid[parent] + 1
        # A phrase may end inside a longer one that then fails. No letter is paid twice.
        paid.append(letters if node in complete else min(paid[fallback[node]], letters))
        unpaid.append(letters - paid[node])
        is_hot.append(is_hot[parent] or symbol != _SPACE)
    return Hotwords(
        trie,
        np.array(fallback, np.int32),
        reward=np.array(paid, float) * weight,
        credit=np.array(unpaid, float) * weight,
        is_hot=np.array(is_hot),
        start=children.get((0, _SPACE), 0),
        weight=float(weight),
    )


def _with_boundaries(phrase: str) -> str:
    """Spaces make it match whole words only. A script without spaces matches anywhere."""
    if UNSPACED.search(phrase):
        return phrase
    return f" {phrase} "


NO_HOTWORDS = build_hotwords([], 0)
