"""The order of the data, as a pure function. It never sees the number of ranks or workers."""

from dataclasses import dataclass

import numpy as np

from deepspeech_app.data.dataset import Indices, Seconds
from deepspeech_app.data.keys import Stream, generator

_JITTER = 0.015  # of a clip's length: enough to change its neighbours, too little to add padding


@dataclass(frozen=True)
class Budget:
    seconds: float  # padded, in one micro-batch
    utterances: int | None = None  # counts instead of `seconds`
    micro_batches: int = 1  # in one step


@dataclass(frozen=True)
class Position:
    """The next step to take."""

    step: int = 0  # steps taken in the whole run
    epoch: int = 0
    index: int = 0  # steps taken in this epoch

    def after_step(self, steps_in_epoch: int) -> "Position":
        if self.index + 1 < steps_in_epoch:
            return Position(self.step + 1, self.epoch, self.index + 1)
        return Position(self.step + 1, self.epoch + 1, 0)

    @property
    def epochs_begun(self) -> int:
        """The epoch of the last step taken, counting from 1 as people do."""
        return self.epoch + (self.index > 0)


def plan(
    durations: Seconds, seed: int, epoch: int, budget: Budget, sortagrad: bool = False
) -> list[list[Indices]]:
    """An epoch's steps, each a list of micro-batches of similar length. One step may be short."""
    rng = generator(seed, Stream.ORDER, epoch)
    jittered = durations * rng.uniform(1 - _JITTER, 1 + _JITTER, len(durations))
    order = np.argsort(jittered, kind="stable")
    batches = pack(order, durations, budget)
    size = budget.micro_batches
    steps = [batches[start : start + size] for start in range(0, len(batches), size)]
    if epoch == 0 and sortagrad:
        return steps
    # The longest clips open the run, so that too little memory shows at once.
    first = [steps.pop()] if epoch == 0 and steps else []
    return first + [steps[index] for index in rng.permutation(len(steps))]


def pack(order: Indices, durations: Seconds, budget: Budget) -> list[Indices]:
    """Cut `order` into micro-batches. A clip that is over the budget by itself stands alone."""
    if not len(order):
        return []
    if budget.utterances:
        return np.split(order, range(budget.utterances, len(order), budget.utterances))
    cuts, count, longest = [], 0, 0.0
    for position, seconds in enumerate(durations[order].tolist()):
        count, longest = count + 1, max(longest, seconds)
        if count > 1 and count * longest > budget.seconds:
            cuts.append(position)
            count, longest = 1, seconds
    return np.split(order, cuts)


def by_length(durations: Seconds, budget: Budget) -> list[Indices]:
    """Batches for scoring, the same every time."""
    return pack(np.argsort(durations, kind="stable"), durations, budget)
