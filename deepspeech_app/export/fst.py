"""A weighted automaton, and OpenFst's file for it."""

import struct
from array import array
from collections.abc import Iterable
from math import inf
from pathlib import Path
from typing import NamedTuple

import numpy as np

EPSILON = -1  # the label of an arc that reads nothing

_MAGIC = 2125659606
_VERSION = 2  # of the "const" layout, without alignment
_IS_EXPANDED = 1  # the one property that is claimed
_STATE = np.dtype(
    [("final", "<f4"), ("first", "<u4"), ("arcs", "<u4"), ("no_input", "<u4"), ("no_output", "<u4")]
)
_ARC = np.dtype([("input", "<i4"), ("output", "<i4"), ("cost", "<f4"), ("target", "<i4")])


class Arc(NamedTuple):
    """A way from one state to `target`. A cost is a negated log-probability."""

    label: int
    cost: float
    target: int


class Fst:
    """An automaton whose states are added in the order of their numbers. State 0 is the start."""

    def __init__(self) -> None:
        self._finals = array("f")
        self._ends = array("q")
        self._labels = array("i")
        self._costs = array("f")
        self._targets = array("i")

    def add_state(self, arcs: Iterable[Arc], final_cost: float = inf) -> None:
        """Add the next state, with all of its arcs."""
        for label, cost, target in arcs:
            self._labels.append(label)
            self._costs.append(cost)
            self._targets.append(target)
        self._finals.append(final_cost)
        self._ends.append(len(self._labels))

    def write(self, path: Path) -> None:
        """Write a `StdConstFst`. Each label is one higher there, since 0 reads nothing."""
        arcs = np.zeros(len(self._labels), _ARC)
        arcs["input"] = np.asarray(self._labels) + 1
        arcs["cost"] = self._costs
        arcs["target"] = self._targets
        edges = np.append(0, self._ends)
        states = np.zeros(len(self._finals), _STATE)
        states["final"] = self._finals
        states["first"] = edges[:-1]
        states["arcs"] = states["no_output"] = np.diff(edges)
        states["no_input"] = np.diff(np.append(0, np.cumsum(arcs["input"] == 0))[edges])
        with path.open("wb") as file:
            file.write(struct.pack("<ii5si8s", _MAGIC, 5, b"const", 8, b"standard"))
            file.write(struct.pack("<iiQqqq", _VERSION, 0, _IS_EXPANDED, 0, len(states), len(arcs)))
            states.tofile(file)
            arcs.tofile(file)
