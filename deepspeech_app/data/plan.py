"""The order of the data, as a pure function that does not depend on ranks or workers."""

from dataclasses import dataclass

import numpy as np

from deepspeech_app.data.seeding import RandomStream, generator
from deepspeech_app.data.spans import Indices, Seconds

_JITTER = 0.015  # share of a clip's length; varies the batches while adding little padding


@dataclass(frozen=True)
class BatchBudget:
    """How much goes into a step."""

    seconds: float  # padded, in one micro-batch
    utterances: int | None = None  # if set, used instead of `seconds`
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
        return self.epoch + 1 if self.index else self.epoch


def plan(
    durations: Seconds, seed: int, epoch: int, budget: BatchBudget, sortagrad: bool = False
) -> list[list[Indices]]:
    """An epoch's steps, each a list of micro-batches of similar length. One step may be short."""
    rng = generator(seed, RandomStream.ORDER, epoch)
    jittered = durations * rng.uniform(1 - _JITTER, 1 + _JITTER, len(durations))
    order = np.argsort(jittered, kind="stable")
    # From the longest down, so that the first step is a full one.
    descends = epoch == 0 and not sortagrad and bool(budget.utterances)
    batches = pack(order[::-1] if descends else order, durations, budget)
    size = budget.micro_batches
    steps = [batches[start : start + size] for start in range(0, len(batches), size)]
    if epoch == 0 and sortagrad:
        return steps
    # The longest clips come first, so that running out of memory shows at once.
    first = []
    if epoch == 0 and steps:
        first.append(steps.pop(0 if descends else -1))
    return first + [steps[index] for index in rng.permutation(len(steps))]


def pack(order: Indices, durations: Seconds, budget: BatchBudget) -> list[Indices]:
    """Cut `order` into micro-batches. A clip that exceeds the budget gets its own."""
    if not len(order):
        return []
    if budget.utterances:
        return np.split(order, range(budget.utterances, len(order), budget.utterances))
    cuts = []
    count = 0
    longest = 0.0
    for position, seconds in enumerate(durations[order].tolist()):
        count += 1
        longest = max(longest, seconds)
        if count > 1 and count * longest > budget.seconds:
            cuts.append(position)
            count = 1
            longest = seconds
    return np.split(order, cuts)


def sorted_batches(durations: Seconds, budget: BatchBudget) -> list[Indices]:
    """Deterministic batches in order of length, for validation and inference."""
    return pack(np.argsort(durations, kind="stable"), durations, budget)
