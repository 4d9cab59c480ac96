"""A trie in two arrays, which compiled code can walk."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int32]

_CODE_POINTS = 0x110000


class Trie(NamedTuple):
    """A tree whose nodes are numbered breadth first from the root, 0. Siblings are sorted."""

    first_child: Indices  # node n's children run from first_child[n] up to first_child[n + 1]
    symbol: Indices


def code_points(text: str) -> Indices:
    """The text as an array that compiled code can read."""
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.int32).copy()


def from_edges(edges: NDArray[np.int64], symbols: int, parents: int) -> Trie:
    """Build a trie from sorted edges: parent * symbols + symbol, or -1 for the root."""
    first_child = np.searchsorted(edges, np.arange(parents + 1) * symbols)
    return Trie(first_child.astype(np.int32), (edges % symbols).astype(np.int32))


def spell(texts: Sequence[str]) -> tuple[Trie, Indices]:
    """A trie of the texts' letters, and the node at which each text ends."""
    letters = code_points("".join(texts))
    lengths = np.array(list(map(len, texts)), np.int64)
    starts = lengths.cumsum() - lengths
    ends = np.zeros(len(texts), np.int64)
    levels = [np.array([-1])]
    count = 1
    active = np.arange(len(texts))  # the texts that have letters left
    for depth in range(lengths.max(initial=0)):
        active = active[lengths[active] > depth]
        wanted = ends[active] * _CODE_POINTS + letters[starts[active] + depth]
        level, places = np.unique(wanted, return_inverse=True)
        ends[active] = count + places
        count += len(level)
        levels.append(level)
    return from_edges(np.concatenate(levels), _CODE_POINTS, count), ends.astype(np.int32)


def parents_of(trie: Trie) -> Indices:
    """Each node's parent. The root is its own."""
    children = np.diff(trie.first_child)
    return np.append(0, np.arange(len(children)).repeat(children)).astype(np.int32)
