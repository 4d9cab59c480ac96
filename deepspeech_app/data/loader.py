"""Turning the plan into batches: one rank's share of each step, prefetched and augmented."""

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch

from deepspeech_app.audio.augment import (
    augment,
    draw_masks,
    draw_paddings,
    pad_with_silence,
    through_telephone,
)
from deepspeech_app.config.data import DataConfig
from deepspeech_app.data.batch import Batch, Example, collate
from deepspeech_app.data.dataset import Dataset, TrainingData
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
from deepspeech_app.data.seeding import RandomStream, generator
from deepspeech_app.data.spans import Indices, Seconds
from deepspeech_app.errors import AudioError, StoreError, UserError
from deepspeech_app.models.base import AcousticModel

_MAX_JOINED_SECONDS = 30
_CPU = torch.device("cpu")

Item = TypeVar("Item")
Result = TypeVar("Result")


def refuse_faults(attempt: Attempt[Any]) -> Any:
    while attempt.faults:
        if attempt.faults[0].kind is not FaultKind.STALLED:
            raise UserError(attempt.faults[0].message)
        attempt = attempt.again()
    return attempt.value


@dataclass(frozen=True)
class Step:
    position: Position
    steps_in_epoch: int
    micro_batches: list[Indices]  # of all ranks
    audio_seconds: float  # of all ranks
    batches: dict[int, Batch] = field(default_factory=dict)  # this rank's, by their number

    @property
    def utterances(self) -> int:
        return sum(map(len, self.micro_batches))


class _EpochDraws(NamedTuple):
    """Drawn before planning, so that batches are sized by the lengths they will really have."""

    variant: int  # seeds the audio's augmentation; the epoch, unless the model limits variants
    speeds: Seconds
    paddings: Seconds  # [clips, 2]


@dataclass
class Loader:
    data: TrainingData
    config: DataConfig
    model: AcousticModel  # asked only for the shape of its masks and its number of variants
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
        seconds, size = float(config.batch_seconds), config.batch_size
        return BatchBudget(seconds, size, self.micro_batches, config.largest_first)

    def steps(self, start: Position) -> Generator[Step, None, None]:
        """An endless stream of steps from `start`. No audio is read for earlier steps."""

        def own_rows(planned: tuple[Step, _EpochDraws]) -> list[int]:
            own = planned[0].micro_batches[self.rank :: self.ranks]
            return [row for rows in own for row in rows.tolist()]

        return self._stream(self.data.train, self._load_step, self._planned_steps(start), own_rows)

    def validation_batches(self, dataset: Dataset) -> Generator[Batch | None, None, None]:
        """This rank's batches, padded with None so that every rank gets the same number."""
        batches = sorted_batches(dataset.durations, self.budget)
        batches += [batches[0][:0]] * (-len(batches) % self.ranks)
        load = partial(self._load_unaugmented, dataset)
        return self._stream(dataset, load, batches[self.rank :: self.ranks], np.ndarray.tolist)

    def _stream(
        self,
        dataset: Dataset,
        load: Load[Item, Result],
        items: Iterable[Item],
        rows_of: Callable[[Item], list[int]],
    ) -> Generator[Result, None, None]:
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

    def _planned_steps(self, position: Position) -> Iterator[tuple[Step, _EpochDraws]]:
        while True:
            draws = self._draw_epoch(position.epoch)
            durations = self.data.train.durations / draws.speeds + draws.paddings.sum(1)
            steps = plan(durations, self.seed, draws.variant, self.budget, self.config.sortagrad)
            if draws.variant != position.epoch:  # the same batches again, in a new order
                order = generator(self.seed, RandomStream.ORDER, position.epoch)
                steps = [steps[index] for index in order.permutation(len(steps))]
            # `continue_from` may supply a position from a longer epoch.
            position = replace(position, index=min(position.index, len(steps) - 1))
            for micro_batches in steps[position.index :]:
                seconds = float(durations[np.concatenate(micro_batches)].sum())
                yield Step(position, len(steps), micro_batches, seconds), draws
                position = position.after_step(len(steps))

    def _draw_epoch(self, epoch: int) -> _EpochDraws:
        config, clips = self.config.augmentation, len(self.data.train.durations)
        variant = epoch % self.model.audio_variants if self.model.audio_variants else epoch
        change, rng = config.fastest_speed - 1, generator(self.seed, RandomStream.SPEED, variant)
        speeds = rng.uniform(1 - change, 1 + change, clips)
        rng = generator(self.seed, RandomStream.PADDING, variant)
        return _EpochDraws(variant, speeds, draw_paddings(clips, config.pad_prob, rng))

    def _load_step(self, planned: tuple[Step, _EpochDraws], faults: list[Fault]) -> Step:
        step, draws = replace(planned[0], batches={}), planned[1]
        for number in range(self.rank, len(step.micro_batches), self.ranks):
            clips = list(self._read(self.data.train, step.micro_batches[number], faults))
            if not clips:
                continue
            rngs = {
                c.index: generator(self.seed, RandomStream.AUGMENT, draws.variant, c.index)
                for c in clips
            }
            examples = [self._augment(c, draws, rngs[c.index], faults) for c in clips]
            examples = self._join(examples, draws)
            if self.config.augmentation.spec_augment:
                examples = [self._mask(e, step.position.epoch, rngs[e.index]) for e in examples]
            step.batches[number] = collate(examples, self.data.alphabet, self.model, self.device)
        return step

    def _load_unaugmented(
        self, dataset: Dataset, indices: Indices, faults: list[Fault]
    ) -> Batch | None:
        examples = list(self._read(dataset, indices, faults))
        return collate(examples, self.data.alphabet, self.model, self.device) if examples else None

    def _read(self, dataset: Dataset, indices: Indices, faults: list[Fault]) -> Iterator[Example]:
        for index in indices.tolist():
            is_in_vain = any(fault.kind is not FaultKind.UNUSABLE for fault in faults)
            if is_in_vain and not self.config.skip_unreadable:
                return
            try:
                yield Example(index, dataset.signal(index), dataset.clip(index).text)
            except (AudioError, StoreError) as error:
                faults.append(Fault.of(error, dataset.clip(index).where))

    def _augment(
        self, example: Example, draws: _EpochDraws, rng: np.random.Generator, faults: list[Fault]
    ) -> Example:
        def report(error: UserError) -> None:
            faults.append(Fault.of(error, "data.augmentation.noise_dir"))

        config, rate = self.config.augmentation, self.config.spect.sample_rate
        speed, padding = draws.speeds[example.index], draws.paddings[example.index]
        signal = augment(example.signal, rate, speed, self.data.noises, config, rng, report)
        if padding.any():
            signal = pad_with_silence(signal, int(padding[0] * rate), int(padding[1] * rate), rng)
        if config.telephone_prob and rng.random() < config.telephone_prob:
            signal = through_telephone(signal, rate)
        return replace(example, signal=signal)

    def _join(self, examples: list[Example], draws: _EpochDraws) -> list[Example]:
        """Join all of a micro-batch's clips in even groups, so that it gains little padding."""
        rng = generator(self.seed, RandomStream.JOIN, draws.variant, examples[0].index)
        longest = max(len(example.signal) for example in examples) / self.config.spect.sample_rate
        size = min(int(rng.integers(2, 5)), int(_MAX_JOINED_SECONDS / max(longest, 1)))
        if size < 2 or rng.random() >= self.config.augmentation.join_prob:
            return examples
        count = -(-len(examples) // size)
        return [
            Example(
                group[0].index,
                np.concatenate([example.signal for example in group]),
                " ".join(example.text for example in group),
                joined=tuple(example.index for example in group[1:]),
            )
            for group in (examples[first::count] for first in range(count))
        ]

    def _mask(self, example: Example, epoch: int, rng: np.random.Generator) -> Example:
        if self.model.audio_variants:  # the audio repeats, but the masks need not
            rng = generator(self.seed, RandomStream.MASKS, epoch, example.index)
        shape = self.model.mask_shape(len(example.signal))
        return replace(example, masks=draw_masks(*shape, self.config.augmentation, rng))
