"""Timing a few batches before step 1, to say how long a run will take or to size it."""

import logging
import math
import secrets
import time
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, replace

import torch

from deepspeech_app.config.optim import OptimConfig
from deepspeech_app.data.loader import Step, refuse_faults
from deepspeech_app.data.plan import Position
from deepspeech_app.errors import SettingError, UserError
from deepspeech_app.launch.language_model import tuning_seconds
from deepspeech_app.models.base import AcousticModel
from deepspeech_app.models.batch_norm import BatchStatistics
from deepspeech_app.training.optimizers import build_optimizer
from deepspeech_app.training.run import Run
from deepspeech_app.training.step import batch_losses

log = logging.getLogger(__name__)

_TIMED_STEPS = 4
_TIMING_SHARE = 0.03  # of `training.minutes`, which it spends on more steps than those
_MAX_TIMING_SECONDS = 30
_OVERHEAD = 1.05  # for clipping, logging and saving
_SEARCH_COST = 0.12  # seconds of choosing a language model, for each second of its speech
_LEAST_TRAINING_SHARE = 0.1  # of `training.minutes`
# Their weights, and a quarter more, since small matrices are multiplied less efficiently.
_SMALLER_ENCODERS = {
    "openai/whisper-small": 110e6,
    "openai/whisper-base": 26e6,
    "openai/whisper-tiny": 10e6,
}


@dataclass
class _Timing:
    """Seconds that a few steps took."""

    steps: int = 0
    audio: float = 0.0
    encoding: float = 0.0  # to fill the model's cache
    forward: float = 0.0  # with loading
    backward: float = 0.0
    steps_in_epoch: int = 1


@dataclass(frozen=True)
class Costs:
    """Seconds that the parts of a run take."""

    encoding: float  # one variant of the training set
    step: float
    validation: float
    validation_encoding: float
    language_model: float
    steps_in_epoch: int

    def to_encode(self, run: Run, steps: float) -> float:
        """The time that a run of so many steps spends on filling the cache."""
        variants = min(run.state.model.audio_variants, steps / self.steps_in_epoch)
        return self.encoding * variants + self.validation_encoding

    def total(self, run: Run, steps: float) -> float:
        """The time that a run of so many steps takes from here."""
        config = run.config.training
        validations = math.ceil(steps / self.steps_in_epoch) if config.validate_each_epoch else 1
        if config.validate_every:
            validations += int(steps // config.validate_every)
        training = steps * self.step + validations * self.validation
        return self.to_encode(run, steps) + training + self.language_model


def log_time_estimate(run: Run) -> None:
    """Say how long the run will take."""
    config = run.config.training
    if config.minutes:  # it was timed already
        return
    with suppress(UserError):  # training will meet that file too, and wait for it
        costs = _measure(run, 0)
        steps = min(int(config.epochs) * costs.steps_in_epoch, config.max_steps or math.inf)
        message = f"This should take about {max(1, round(costs.total(run, steps) / 60))} min"
        if (to_encode := costs.to_encode(run, steps) / 60) >= 1:
            message += f", of which {to_encode:.0f} fill the encoder's cache"
        log.info("%s.", message)


def size_to_minutes(run: Run, started: float) -> None:
    """Give a new run the length that ends it `training.minutes` after `started`."""
    config = run.config.training
    if run.is_sharded:  # rank 0 cannot time it alone
        raise SettingError("training.minutes cannot size a sharded run. Give training.epochs.")
    steps, steps_in_epoch = run.ranks.from_main(lambda: _steps_that_fit(run, started))
    position = run.state.position
    epochs = position.epochs_begun + math.ceil(steps / steps_in_epoch)
    max_steps = min(position.step + steps, config.max_steps or math.inf)
    sized = replace(config, epochs=epochs, max_steps=int(max_steps))
    run.config = replace(run.config, training=sized)


def _steps_that_fit(run: Run, started: float) -> tuple[int, int]:
    """The steps to take, and the steps in an epoch."""
    minutes = run.config.training.minutes
    assert minutes
    costs = _measure(run, min(_TIMING_SHARE * 60 * minutes, _MAX_TIMING_SECONDS))
    spent = time.monotonic() - started
    left = 60 * minutes - spent
    to_encode = costs.to_encode(run, costs.steps_in_epoch)
    to_spare = left - costs.language_model - to_encode
    if to_encode > spent and to_spare < _LEAST_TRAINING_SHARE * 60 * minutes:
        raise _too_slow(run.state.model, to_encode, minutes)
    most = int(left / costs.step)
    steps = bisect_right(range(1, most + 1), left, key=lambda steps: costs.total(run, steps))
    if not steps:
        needed = (spent + costs.total(run, costs.steps_in_epoch)) / 60
        raise SettingError(
            f"training.minutes={minutes:g} leaves no time to train. "
            f"With one epoch, this run would take about {math.ceil(needed)} min."
        )
    return steps, costs.steps_in_epoch


def _too_slow(model: AcousticModel, to_encode: float, minutes: float) -> SettingError:
    """The error for an encoder that leaves no time to train. Its time goes by its size."""
    size = sum(weight.numel() for weight in model.constant_state().values())
    advice = f"Give training.minutes={math.ceil(2 * to_encode / 60)} or more"
    for name, other_size in _SMALLER_ENCODERS.items():
        seconds = to_encode * other_size / size
        if seconds <= 60 * minutes / 2:
            advice += f", or model.encoder={name}, which needs about {math.ceil(seconds / 60)} min"
            break
    return SettingError(
        f"training.minutes={minutes:g} is too short: this machine needs about "
        f"{math.ceil(to_encode / 60)} min just to encode the speech. {advice}."
    )


def _measure(run: Run, seconds: float) -> Costs:
    """Time steps for about so long. They leave the model as it was."""
    model = run.state.model
    timing = _Timing()
    # Other batches at each launch, since those that an earlier one timed are in the cache now.
    epoch = max(1, model.audio_variants) * (1 + secrets.randbelow(1000))
    loader = replace(run.loader, settle=refuse_faults)  # only rank 0 is here, so it cannot wait
    with closing(loader.steps(Position(epoch=epoch))) as steps:
        _time_step(run, steps, _Timing())  # the first pays for warming up
        end = time.monotonic() + seconds
        while timing.steps < _TIMED_STEPS or time.monotonic() < end:
            _time_step(run, steps, timing)
    update = _time_update(run.config.optim, model)

    training_audio = run.data.train.durations.sum()
    validation_audio = sum(dataset.durations.sum() for dataset in run.data.validation.values())
    # These are for each second of all ranks' audio, since the others work beside rank 0.
    encoding = timing.encoding / timing.audio
    tuning_audio = tuning_seconds(run) if run.config.training.build_lm else 0
    passes = (timing.forward + timing.backward) / timing.audio
    return Costs(
        encoding=encoding * training_audio,
        step=_OVERHEAD * (passes * training_audio / timing.steps_in_epoch + update),
        validation=timing.forward / timing.audio * validation_audio,
        validation_encoding=encoding * validation_audio,
        language_model=_SEARCH_COST * tuning_audio,
        steps_in_epoch=timing.steps_in_epoch,
    )


def _time_step(run: Run, steps: Iterator[Step], timing: _Timing) -> None:
    model = run.state.model
    clock = _Stopwatch(model.device)
    step = next(steps)
    timing.steps += 1
    timing.steps_in_epoch = step.steps_in_epoch
    timing.audio += sum(run.data.train.durations[rows].sum() for rows in step.micro_batches)
    timing.forward += clock.lap()
    model.zero_grad()
    for batch in step.batches.values():
        batch_norm = BatchStatistics(model)
        model.precompute([batch.audio])
        timing.encoding += clock.lap()
        loss = batch_losses(run, batch).sum()
        timing.forward += clock.lap()
        torch.autograd.backward(loss)
        batch_norm.take()
        timing.backward += clock.lap()


def _time_update(config: OptimConfig, model: AcousticModel) -> float:
    """Time a spare optimizer. With no gradient and a rate of zero, it changes no weight."""
    optimizer = build_optimizer(config, model)
    for group in optimizer.param_groups:
        group["lr"] = 0.0
    model.zero_grad(set_to_none=False)
    optimizer.step()  # the first makes its state
    clock = _Stopwatch(model.device)
    optimizer.step()
    seconds = clock.lap()
    model.zero_grad()
    return seconds


class _Stopwatch:
    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._last = 0.0
        self.lap()

    def lap(self) -> float:
        """The seconds since the last lap, with the work that was queued on the device."""
        torch.zeros((), device=self._device).item()  # waits for it
        before = self._last
        self._last = time.perf_counter()
        return self._last - before
