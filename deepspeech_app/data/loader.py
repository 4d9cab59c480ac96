"""Turning the plan into batches: one rank's share of each step, prefetched and augmented."""

import logging
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeVar

import numpy as np

from deepspeech_app.audio.augment import augment, draw_masks
from deepspeech_app.config.data import DataConfig
from deepspeech_app.data.batch import Batch, Example, collate
from deepspeech_app.data.dataset import Dataset, Indices, Seconds, TrainingData
from deepspeech_app.data.plan import BatchBudget, Position, plan, sorted_batches
from deepspeech_app.data.seeding import RandomStream, generator
from deepspeech_app.errors import AudioError, UserError
from deepspeech_app.models.base import AcousticModel

log = logging.getLogger(__name__)

Item = TypeVar("Item")
Result = TypeVar("Result")


def prefetch(
    work: Callable[[Item], Result], items: Iterable[Item], workers: int
) -> Generator[Result, None, None]:
    """`map(work, items)`, in order, with at most two items per worker done in advance.

    Workers are threads, because decoding releases the GIL and threads share the manifest.
    """
    if not workers:
        yield from map(work, items)
        return
    pool = ThreadPoolExecutor(workers, thread_name_prefix="loader")
    ahead: deque[Future[Result]] = deque()
    try:
        for item in items:
            ahead.append(pool.submit(work, item))
            if len(ahead) > 2 * workers:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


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


@dataclass
class Loader:
    data: TrainingData
    config: DataConfig
    model: AcousticModel  # asked only for the shape of its masks
    seed: int
    micro_batches: int = 1
    rank: int = 0
    ranks: int = 1
    pin: bool = False
    _unreadable: set[str] = field(default_factory=set)

    @property
    def budget(self) -> BatchBudget:
        return BatchBudget(self.config.batch_seconds, self.config.batch_size, self.micro_batches)

    def steps(self, start: Position) -> Generator[Step, None, None]:
        """An endless stream of steps from `start`. No audio is read for earlier steps."""
        return prefetch(self._load_step, self._planned_steps(start), self.config.num_workers)

    def validation_batches(self, dataset: Dataset) -> Generator[Batch | None, None, None]:
        """This rank's batches, padded with None so that every rank gets the same number."""
        batches = sorted_batches(dataset.durations, self.budget)
        batches += [batches[0][:0]] * (-len(batches) % self.ranks)
        load = partial(self._load_unaugmented, dataset)
        return prefetch(load, batches[self.rank :: self.ranks], self.config.num_workers)

    def _planned_steps(self, position: Position) -> Iterator[tuple[Step, Seconds]]:
        while True:
            speeds = self._speeds(position.epoch)
            durations = self.data.train.durations / speeds
            steps = plan(durations, self.seed, position.epoch, self.budget, self.config.sortagrad)
            # `continue_from` may supply a position from a longer epoch.
            position = replace(position, index=min(position.index, len(steps) - 1))
            for micro_batches in steps[position.index :]:
                seconds = float(durations[np.concatenate(micro_batches)].sum())
                yield Step(position, len(steps), micro_batches, seconds), speeds
                position = position.after_step(len(steps))

    def _speeds(self, epoch: int) -> Seconds:
        """Drawn before planning, so that batches are sized by the lengths they will really have."""
        change = self.config.augmentation.fastest_speed - 1
        rng = generator(self.seed, RandomStream.SPEED, epoch)
        return rng.uniform(1 - change, 1 + change, len(self.data.train.durations))

    def _load_step(self, planned: tuple[Step, Seconds]) -> Step:
        step, speeds = planned
        for number in range(self.rank, len(step.micro_batches), self.ranks):
            examples = [
                self._augment(example, step.position.epoch, speeds[example.index])
                for example in self._read(self.data.train, step.micro_batches[number])
            ]
            if examples:
                step.batches[number] = collate(examples, self.data.alphabet, self.pin)
        return step

    def _load_unaugmented(self, dataset: Dataset, indices: Indices) -> Batch | None:
        examples = list(self._read(dataset, indices))
        return collate(examples, self.data.alphabet, self.pin) if examples else None

    def _read(self, dataset: Dataset, indices: Indices) -> Iterator[Example]:
        for index in indices.tolist():
            try:
                yield Example(index, dataset.signal(index), dataset.text(index))
            except AudioError as error:
                self._report_unreadable(f"{dataset.where(index)}: {error}.")

    def _report_unreadable(self, problem: str) -> None:
        if problem in self._unreadable:
            return
        self._unreadable.add(problem)
        share = self.config.max_bad_share
        if len(self._unreadable) > share * len(self.data.train.durations) / self.ranks:
            raise UserError(
                f"{problem} That makes {len(self._unreadable)} unreadable files, over "
                f"data.max_bad_share={share:g}. Bring them back, then repeat the command."
            )
        log.warning("%s Training goes on without it.", problem)

    def _augment(self, example: Example, epoch: int, speed: float) -> Example:
        config, rate = self.config.augmentation, self.config.spect.sample_rate
        rng = generator(self.seed, RandomStream.AUGMENT, epoch, example.index)
        signal = augment(example.signal, rate, speed, self.data.noises, config, rng)
        if not config.spec_augment:
            return replace(example, signal=signal)
        masks = draw_masks(*self.model.mask_shape(len(signal)), config, rng)
        return replace(example, signal=signal, masks=masks)
