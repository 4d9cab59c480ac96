"""Turning the plan into batches: one rank's share of each step, prefetched and augmented."""

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch

from deepspeech_app.config.data import DataConfig
from deepspeech_app.data.batch import Batch, Example, collate
from deepspeech_app.data.dataset import Dataset, TrainingData
from deepspeech_app.data.examples import Augmenter, EpochDraws
from deepspeech_app.data.plan import BatchBudget, Position, plan, sorted_batches
from deepspeech_app.data.prefetching import (
    Attempt,
    Fault,
    FaultKind,
    Load,
    Workers,
    attempts,
    fetch_ahead,
)
from deepspeech_app.data.spans import Indices, Seconds
from deepspeech_app.errors import AudioError, StoreError, UserError
from deepspeech_app.models.base import AcousticModel

_CPU = torch.device("cpu")

Item = TypeVar("Item")
Result = TypeVar("Result")


def refuse_faults(attempt: Attempt[Any]) -> Any:
    """The attempt's value, once a slow read has ended. Any other fault is an error."""
    while attempt.faults:
        if attempt.faults[0].kind is not FaultKind.STALLED:
            raise UserError(attempt.faults[0].message)
        attempt = attempt.again()
    return attempt.value


@dataclass(frozen=True)
class Step:
    """The data of one optimizer step."""

    position: Position
    steps_in_epoch: int
    micro_batches: list[Indices]  # of all ranks
    audio_seconds: float  # of all ranks
    batches: dict[int, Batch] = field(default_factory=dict)  # this rank's, by their number

    @property
    def utterances(self) -> int:
        return sum(map(len, self.micro_batches))


class _PlannedStep(NamedTuple):
    step: Step  # with no batches yet
    draws: EpochDraws


@dataclass
class Loader:
    """Gives this rank's batches. They depend on the settings and the position, and on no state."""

    data: TrainingData
    config: DataConfig
    model: AcousticModel
    seed: int
    micro_batches: int = 1
    rank: int = 0
    ranks: int = 1
    device: torch.device = _CPU
    settle: Callable[[Attempt[Any]], Any] = refuse_faults  # decides about what cannot be read
    auto_workers: Workers = field(default_factory=Workers)

    @property
    def budget(self) -> BatchBudget:
        config = self.config
        return BatchBudget(float(config.batch_seconds), config.batch_size, self.micro_batches)

    @cached_property
    def _augmenter(self) -> Augmenter:
        rate = self.config.spect.sample_rate
        return Augmenter(self.config.augmentation, rate, self.seed, self.data.noises, self.model)

    def steps(self, start: Position) -> Generator[Step, None, None]:
        """An endless stream of steps from `start`. No audio is read for earlier steps."""

        def own_rows(planned: _PlannedStep) -> list[int]:
            own = planned.step.micro_batches[self.rank :: self.ranks]
            return [row for rows in own for row in rows.tolist()]

        return self._stream(self.data.train, self._load_step, self._planned_steps(start), own_rows)

    def largest_positions(self) -> list[Position]:
        """The first epoch's steps with the longest clip, and with the most padded audio."""
        _, durations, steps = self._plan_epoch(0)
        longest = [max(durations[rows].max() for rows in step) for step in steps]
        padded = [max(len(rows) * durations[rows].max() for rows in step) for step in steps]
        indices = {int(np.argmax(longest)), int(np.argmax(padded))}
        return [Position(index=index) for index in sorted(indices)]

    def validation_batches(self, dataset: Dataset) -> Generator[Batch | None, None, None]:
        """This rank's batches, padded with None so that every rank gets the same number."""
        batches = sorted_batches(dataset.durations, self.budget)
        no_rows = batches[0][:0]
        batches += [no_rows] * (-len(batches) % self.ranks)
        load = partial(self._load_unaugmented, dataset)
        return self._stream(dataset, load, batches[self.rank :: self.ranks], np.ndarray.tolist)

    def _stream(
        self,
        dataset: Dataset,
        load: Load[Item, Result],
        items: Iterable[Item],
        rows_of: Callable[[Item], list[int]],
    ) -> Generator[Result, None, None]:
        """Load `items` ahead of need, and give each once its faults are settled."""

        def where(item: Item) -> str:
            return dataset.clip(next(iter(rows_of(item)), 0)).where

        given = self.config.num_workers
        workers = self.auto_workers if given == "auto" else Workers(int(given))
        with ExitStack() as stack:
            if dataset.fetch:
                items = stack.enter_context(closing(fetch_ahead(dataset.fetch, items, rows_of)))
                # With no worker, a hung request would keep a signal waiting.
                workers = Workers(max(1, workers.threads))
            loaded = stack.enter_context(closing(attempts(load, items, workers, where)))
            yield from map(self.settle, loaded)

    def _plan_epoch(self, epoch: int) -> tuple[EpochDraws, Seconds, list[list[Indices]]]:
        """The epoch's augmentation, each row's length with that, and its steps."""
        draws = self._augmenter.draw_epoch(epoch, self.data.train)
        durations = draws.applied_to(self.data.train.durations)
        steps = plan(durations, self.seed, epoch, self.budget, self.config.sortagrad)
        return draws, durations, steps

    def _planned_steps(self, position: Position) -> Iterator[_PlannedStep]:
        while True:
            draws, durations, steps = self._plan_epoch(position.epoch)
            # `continue_from` may supply a position from a longer epoch.
            position = replace(position, index=min(position.index, len(steps) - 1))
            for micro_batches in steps[position.index :]:
                seconds = float(durations[np.concatenate(micro_batches)].sum())
                yield _PlannedStep(Step(position, len(steps), micro_batches, seconds), draws)
                position = position.after_step(len(steps))

    def _load_step(self, planned: _PlannedStep, faults: list[Fault]) -> Step:
        micro_batches = planned.step.micro_batches
        batches = {}
        for number in range(self.rank, len(micro_batches), self.ranks):
            if clean := self._read(self.data.train, micro_batches[number], faults):
                examples = self._augmenter.augment(clean, planned.draws, faults)
                batches[number] = collate(examples, self.data.alphabet, self.model, self.device)
        return replace(planned.step, batches=batches)

    def _load_unaugmented(
        self, dataset: Dataset, indices: Indices, faults: list[Fault]
    ) -> Batch | None:
        if examples := self._read(dataset, indices, faults):
            return collate(examples, self.data.alphabet, self.model, self.device)
        return None

    def _read(self, dataset: Dataset, indices: Indices, faults: list[Fault]) -> list[Example]:
        examples = []
        for index in indices.tolist():
            # After such a fault, the whole step will be read again.
            is_in_vain = any(fault.kind is not FaultKind.UNUSABLE for fault in faults)
            if is_in_vain and not self.config.skip_unreadable:
                break
            clip = dataset.clip(index)
            try:
                examples.append(Example(index, dataset.signal(index), clip.text))
            except (AudioError, StoreError) as error:
                faults.append(Fault.of(error, clip.where))
        return examples
