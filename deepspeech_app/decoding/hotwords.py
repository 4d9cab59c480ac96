"""Phrases to favour, as an Aho-Corasick automaton over the letters of a hypothesis.

A phrase earns the weight for each of its letters, once it is complete. On the way it has credit,
which keeps it in the beam and is taken back if the match fails.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from deepspeech_app.decoding.arpa import NATS
from deepspeech_app.decoding.trie import Indices, Trie, parents_of, spell
from deepspeech_app.text.alphabet import UNSPACED

_SPACE = ord(" ")


class Hotwords(NamedTuple):
    trie: Trie
    fallback: Indices  # the node of the longest suffix, from which a failed match goes on
    reward: NDArray[np.float64]  # for reaching the node
    credit: NDArray[np.float64]
    is_hot: NDArray[np.bool_]  # whether the last word is, so far, part of a phrase
    start: int  # the node at the start of the text
    weight: float  # of one letter
    min_log_prob: float = -6 * NATS  # a language model may give a hotword no less


def build_hotwords(phrases: Sequence[str], weight: float) -> Hotwords:
    trie, ends = spell([_with_boundaries(phrase.casefold()) for phrase in phrases])
    symbols, parents, is_end = trie.symbol.tolist(), parents_of(trie).tolist(), set(ends.tolist())
    size = len(symbols)
    children = {(parents[node], symbols[node]): node for node in range(1, size)}
    fallback, reward, unpaid, is_hot = [0] * size, [0] * size, [0] * size, [False] * size
    for node in range(1, size):  # parents and suffixes come first
        parent, symbol = parents[node], symbols[node]
        suffix = fallback[parent]
        while suffix and (suffix, symbol) not in children:
            suffix = fallback[suffix]
        fallback[node] = children.get((suffix, symbol), 0) if parent else 0
        letters = unpaid[parent] + (symbol != _SPACE)
        # A phrase may end inside a longer one that then fails. No letter is paid twice.
        reward[node] = letters if node in is_end else min(reward[fallback[node]], letters)
        unpaid[node], is_hot[node] = letters - reward[node], is_hot[parent] or symbol != _SPACE
    paid = np.array(reward) * float(weight), np.array(unpaid) * float(weight)
    start = children.get((0, _SPACE), 0)
    return Hotwords(
        trie, np.array(fallback, np.int32), *paid, np.array(is_hot), start, float(weight)
    )


def _with_boundaries(phrase: str) -> str:
    """Spaces make it match whole words only. A script without spaces matches anywhere."""
    if UNSPACED.search(phrase):
        return phrase
    return f" {phrase} "


NO_HOTWORDS = build_hotwords([], 0)
