"""Before step 1: estimating the run's duration, and filling the encoder's cache."""

import logging
import secrets
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from itertools import islice, takewhile

import torch

from deepspeech_app.data.loader import Step, refuse_faults
from deepspeech_app.data.plan import Position
from deepspeech_app.errors import UserError
from deepspeech_app.models.batch_norm import BatchStatistics
from deepspeech_app.terminal import progress_bar
from deepspeech_app.training.objective import VALIDATION_TERM
from deepspeech_app.training.run import Run
from deepspeech_app.training.step import forward

log = logging.getLogger(__name__)

_TIMED_STEPS = 4
_OVERHEAD = 1.2  # for the optimizer, loading and saving


@dataclass
class _Timing:
    """Of a few batches."""

    encoding_seconds: float = 0.0
    training_seconds: float = 0.0
    audio_seconds: float = 0.0
    steps_in_epoch: int = 1


def log_time_estimate(run: Run) -> None:
    """Time a few batches, and say how long the run will take."""
    timing = _time_batches(run)
    if not timing.audio_seconds:
        return
    config = run.config.training
    epochs = float(config.epochs)
    if config.max_steps:
        epochs = min(epochs, config.max_steps / timing.steps_in_epoch)
    # A validation clip has no backward pass, and so counts as half.
    validation = sum(dataset.durations.sum() for dataset in run.data.validation.values())
    samples_in_epoch = (run.data.train.durations.sum() + validation / 2) / timing.audio_seconds
    encoded_epochs = min(run.state.model.audio_variants, epochs)
    to_encode = timing.encoding_seconds * samples_in_epoch * encoded_epochs / 60
    to_train = _OVERHEAD * timing.training_seconds * samples_in_epoch * epochs / 60
    message = f"This should take about {max(1, round(to_encode + to_train))} min"
    if to_encode >= 1:
        message += f", of which {to_encode:.0f} fill the encoder's cache"
    log.info("%s.", message)


def _time_batches(run: Run) -> _Timing:
    """The gradients and BatchNorm's statistics are thrown away."""
    model = run.state.model
    timing = _Timing()
    # Other batches at each launch, since those that an earlier one timed are in the cache now.
    epoch = max(1, model.audio_variants) * (1 + secrets.randbelow(1000))
    loader = replace(run.loader, settle=refuse_faults)  # only rank 0 is here, so it cannot wait
    with closing(loader.steps(Position(epoch=epoch))) as steps, suppress(UserError):
        _time_step(run, next(steps), _Timing())  # the first pays for warming up
        for step in islice(steps, _TIMED_STEPS):
            _time_step(run, step, timing)
    model.zero_grad()
    return timing


def _time_step(run: Run, step: Step, timing: _Timing) -> None:
    model = run.state.model
    timing.steps_in_epoch = step.steps_in_epoch
    for batch in step.batches.values():
        batch_norm = BatchStatistics(model)
        start = time.perf_counter()
        model.precompute(batch.to(model).signals, batch.lengths)
        encoded = time.perf_counter()
        loss = run.objective[VALIDATION_TERM](forward(run, model, batch), batch)
        torch.autograd.backward(loss)
        batch_norm.take()
        loss.item()  # waits for the GPU
        timing.encoding_seconds += encoded - start
        timing.training_seconds += time.perf_counter() - encoded
        timing.audio_seconds += step.audio_seconds / len(step.batches)


def fill_cache(run: Run) -> None:
    """Encode every clip that the model can cache. Raises Preempted.

    Training would fill the cache too, but its progress would then say little.
    """
    model = run.state.model
    durations = run.data.train.durations
    epochs = min(model.audio_variants, int(run.config.training.epochs))
    if not epochs:
        return
    total = epochs * durations.sum()
    done = 0.0
    title = "Filling the encoder's cache"
    with closing(run.loader.steps(Position())) as steps, progress_bar(title) as show:
        planned: Iterator[Step] = takewhile(lambda step: step.position.epoch < epochs, steps)
        for step in islice(planned, run.config.training.max_steps):
            batches = (batch.to(model) for batch in step.batches.values())
            has_room = all(model.precompute(batch.signals, batch.lengths) for batch in batches)
            run.ranks.stop_if_signalled()
            if not all(run.ranks.gather(has_room)):
                return
            done += sum(durations[rows].sum() for rows in step.micro_batches)
            show(done / total)
