"""Forced alignment of a long text that is only roughly what was said.

It is Viterbi's algorithm with two additions. The gaps between words and lines can absorb speech
that was never written down, and the path can skip text that was never spoken. It runs from anchor
to anchor, so time and memory grow linearly. All costs are in nats below a frame's best label, and
were chosen on the validation set of Mboshi.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from deepspeech_app.alignment.anchors import Labels, find_anchors
from deepspeech_app.ctc.greedy import LogProbs

Costs = NDArray[np.floating]

WILDCARD = -1  # a label that stands for any sound


class Gap(IntEnum):
    """What precedes a label in the text."""

    NONE = 0
    WORD = 1
    SENTENCE = 2
    LINE = 3


MAX_COST = 6.0  # of any label on any frame, so that one overconfident frame decides little
_WILDCARD_COST = 1.0  # on a frame with no sound
_SKIP_COST = 4.0  # for each label that is skipped
# By kind of gap:
_SKIP_EDGE_COSTS = np.array([1e4, 25, 10, 0])  # for a skip that starts or ends there
_SOUND_COSTS = np.array([4.0, 2.5, 1.5, 1.0], np.float32)  # for each frame with a label
_PAUSE_COSTS = np.array([30, 10, 0.5, 0], np.float32)  # for each second of a pause
_PAUSE_RANGE = 0.1, 0.7  # seconds from the nearest label, so that a long pause costs no more

_KEPT_LABELS = 16  # for each frame, so that a large alphabet takes no more memory
_MIN_STEP_FRAMES = 400  # between the anchors that are used
_MAX_CELLS = 50_000_000  # frames times labels in one search; each takes two bytes
_RESERVED_LABELS = 200
_BLOCK_CELLS = 1 << 20


class Evidence(NamedTuple):
    """A recording's frames, reduced to what alignment needs."""

    labels: NDArray[np.integer]  # [frames, kept]: the likeliest labels that are sounds
    costs: NDArray[np.float16]  # [frames, kept]
    quiet_costs: Costs  # [frames]: of the blank, the space and punctuation together


def collect_evidence(pieces: Iterable[LogProbs], is_sound: NDArray[np.bool_]) -> Evidence:
    """Keep each frame's likeliest sounds. `is_sound` tells which labels are spoken."""
    sounds = np.flatnonzero(is_sound).astype(np.min_scalar_type(-len(is_sound)))
    parts = []
    for log_probs in pieces:
        quiet = np.logaddexp.reduce(log_probs[:, ~is_sound], axis=1)
        order = np.argsort(-log_probs[:, sounds], axis=1)[:, :_KEPT_LABELS]
        kept = np.take_along_axis(log_probs[:, sounds], order, axis=1)
        best = np.maximum(quiet, kept[:, 0])
        costs = np.minimum(best[:, None] - kept, MAX_COST).astype(np.float16)
        parts.append((sounds[order], costs, np.minimum(best - quiet, MAX_COST)))
    return Evidence(*map(np.concatenate, zip(*parts, strict=True)))


class Placement(NamedTuple):
    """Where a text's labels lie among a recording's frames."""

    starts: Labels  # each label's first frame, or -1 if it was skipped
    ends: Labels
    costs: Costs  # for each frame: how much worse the text explains it than the best label does


def place_text(evidence: Evidence, labels: Labels, gaps: Labels, frame_seconds: float) -> Placement:
    """Align a text. `gaps` has a `Gap` before each label, and one after the last."""
    frames = len(evidence.quiet_costs)
    search = _Search(evidence, labels, gaps, _pause_seconds(evidence, frame_seconds))
    path = np.zeros(frames, np.int64)  # 0 is a gap
    costs = np.zeros(frames, np.float32)
    end = (frames, len(labels))
    stops = [*_anchors(evidence, labels), end, end]
    frame = 0
    state = 0
    # Each search runs one anchor further than its result is kept, so no anchor binds the path.
    for (middle_frame, middle_label), (last_frame, last_label) in pairwise(stops):
        while frame < middle_frame:
            reached = min(state // 2 + 1, len(labels))
            bounds = [state // 2, max(middle_label, reached), max(last_label, reached)]
            count, places = _within_budget(last_frame - frame, bounds)
            # Other speech must not take the text before the anchor.
            if frame + count < middle_frame:
                places = places[places < max(middle_label - _RESERVED_LABELS, reached)]
            found, found_costs = search.run(np.arange(frame, frame + count), places, state % 2)
            trusted = count if frame + count == last_frame else count * 2 // 3
            kept = min(middle_frame - frame, trusted)
            path[frame : frame + kept] = found[:kept]
            costs[frame : frame + kept] = found_costs[:kept]
            frame += kept
            state = int(found[kept - 1])
    times = np.flatnonzero(path % 2)
    starts = np.full(len(labels), -1)
    ends = np.full(len(labels), -1)
    starts[path[times[::-1]] // 2] = times[::-1]  # of several values for one place, the last stays
    ends[path[times] // 2] = times + 1
    return Placement(starts, ends, costs)


def _anchors(evidence: Evidence, labels: Labels) -> list[tuple[int, int]]:
    """Frames, each with the index of the label that is spoken there."""
    best = np.where(evidence.quiet_costs > 0, evidence.labels[:, 0], -1)
    onsets = np.flatnonzero((np.diff(best, prepend=-1) != 0) & (best >= 0))
    kept = [(0, 0)]
    for heard, written in find_anchors(best[onsets], labels):
        if onsets[heard] >= kept[-1][0] + _MIN_STEP_FRAMES:
            kept.append((int(onsets[heard]), written))
    return kept[1:]


def _pause_seconds(evidence: Evidence, frame_seconds: float) -> Costs:
    """For each frame, its length if it counts towards a pause."""
    times = np.arange(len(evidence.quiet_costs))
    sounds = np.concatenate([[-np.inf], times[evidence.quiet_costs > 0], [np.inf]])
    after = np.searchsorted(sounds, times)
    distance = frame_seconds * np.minimum(sounds[after] - times, times - sounds[after - 1])
    is_counted = (distance > _PAUSE_RANGE[0]) & (distance <= _PAUSE_RANGE[1])
    return np.where(is_counted, frame_seconds, 0).astype(np.float32)


def _within_budget(frames: int, bounds: list[int]) -> tuple[int, Labels]:
    """How many of the frames to search next, and among which of the labels.

    If the anchors are far apart in both, the search goes on in steps from where it is. It then
    leaves out the labels that are far from both it and the anchors.
    """
    size = max(frames, bounds[-1] - bounds[0], 1)
    while True:
        parts = (np.arange(start, stop) for start, stop in pairwise(bounds))
        places = np.concatenate([np.delete(part, np.s_[size:-size]) for part in parts])
        count = min(frames, 4 * size)
        if count * len(places) <= _MAX_CELLS:
            return count, places
        size = size * 3 // 4


# Flags beside a move of 0, 1 or 2 states.
_JUMPED = 4
_IS_SOURCE = 8
_JUMP_EVERY = 3  # frames; this is most of a frame's work, and a gap between lines lasts longer


@dataclass(frozen=True)
class _Search:
    """Viterbi's algorithm. State 2n is the gap before label n, and 2n + 1 is that label."""

    evidence: Evidence
    labels: Labels
    gaps: Labels
    pauses: Costs

    def run(self, times: Labels, places: Labels, first: int) -> tuple[Labels, Costs]:
        """The best path from the state `first` among the labels at `places`, and its costs."""
        numbers = np.append(places, places[-1] + 1 if len(places) else len(self.labels))
        gaps = self.gaps[numbers]
        labels = self.labels[places]
        kinds, columns = np.unique(np.append(labels, WILDCARD), return_inverse=True)
        states = np.empty(2 * len(labels) + 1, np.int64)  # as columns of `_frame_costs`
        states[0::2] = len(kinds) + gaps
        states[1::2] = columns[:-1]
        path = _backtrack(*self._forward(times, kinds, states, gaps, first))
        costs = [
            self._frame_costs(times[block], kinds)[np.arange(len(block)), states[path[block]]]
            for block in _blocks(len(times), len(kinds))
        ]
        return 2 * numbers[path // 2] + path % 2, np.concatenate(costs)

    def _frame_costs(self, times: Labels, kinds: Labels) -> Costs:
        """A column for each of the sorted labels, the wildcard first, and then for each gap."""
        heard, heard_costs, quiet = (each[times] for each in self.evidence)
        costs = np.full((len(times), len(kinds) + len(Gap)), MAX_COST, np.float32)
        columns = np.searchsorted(kinds, heard).clip(max=len(kinds) - 1)
        rows, ranks = np.nonzero(kinds[columns] == heard)
        costs[rows, columns[rows, ranks]] = heard_costs[rows, ranks]
        costs[:, 0] = np.minimum(heard_costs[:, 0], _WILDCARD_COST)
        costs[:, len(kinds) :] = np.minimum(quiet[:, None], _SOUND_COSTS)
        return costs

    def _forward(
        self, times: Labels, kinds: Labels, states: Labels, gaps: Labels, first: int
    ) -> tuple[NDArray[np.uint8], int]:
        """The move into each state at each frame, and the best last state."""
        size = len(states)
        padded = np.full(size + 2, np.inf)
        totals = padded[2:]
        totals[first] = 0
        # Only a label may follow a label at once, and only another one. Wildcards all differ.
        may_follow = (np.roll(states, 2) != states) | (states == 0)
        two_states = np.where(may_follow & (np.arange(size) % 2 == 1), 0, np.inf)
        edges = _SKIP_EDGE_COSTS[gaps]
        skips = _SKIP_COST * np.arange(len(gaps))
        moves = np.zeros((len(times), size), np.uint8)
        for block in _blocks(len(times), size):
            costs = self._frame_costs(times[block], kinds)
            costs[:, len(kinds) :] += self.pauses[times[block], None] * _PAUSE_COSTS
            for frame, row in zip(block.tolist(), costs[:, states], strict=True):
                one = padded[1:-1]  # the totals of the states one and two back
                two = padded[:-2] + two_states
                entering = np.minimum(one, two)
                # 0 to stay, or else 1 or 2, in one pass over the states.
                moves[frame] = (entering < totals) * ((two < one).view(np.uint8) + np.uint8(1))
                np.add(np.minimum(entering, totals), row, out=totals)
                if frame % _JUMP_EVERY == 0:
                    _jump(totals[::2], moves[frame, ::2], edges, skips)
        rest = (np.arange(size) + 1) // 2  # the labels that each state has reached
        unfinished = np.where(rest < len(gaps) - 1, edges[rest], 0) + skips[-1] - skips[rest]
        return moves, int((totals + unfinished).argmin())


def _jump(totals: Costs, moves: NDArray[np.uint8], edges: Costs, skips: Costs) -> None:
    """Let each gap be reached by skipping the text since an earlier one, if that costs less."""
    leaving = totals + edges - skips
    cheapest = np.minimum.accumulate(leaving)
    arriving = cheapest + skips + edges
    is_source = leaving <= cheapest
    has_jumped = (arriving < totals) & ~is_source
    moves |= (_JUMPED * has_jumped + _IS_SOURCE * is_source).astype(np.uint8)
    np.copyto(totals, arriving, where=has_jumped)


def _backtrack(moves: NDArray[np.uint8], state: int) -> Labels:
    path = np.empty(len(moves), np.int64)
    for frame in reversed(range(len(moves))):
        if moves[frame, state] & _JUMPED:
            state = int(np.flatnonzero(moves[frame, :state] & _IS_SOURCE)[-1])
        path[frame] = state
        state -= int(moves[frame, state]) & 3
    return path


def _blocks(frames: int, width: int) -> list[Labels]:
    size = max(_BLOCK_CELLS // (width + _KEPT_LABELS), 1)
    return np.split(np.arange(frames), range(size, frames, size))
