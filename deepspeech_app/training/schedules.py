"""The learning rate, as a pure function of the position and the scores. It has no state to save."""

import bisect
import math
from collections.abc import Sequence

import numpy as np

from deepspeech_app.config import optim as configs
from deepspeech_app.config.optim import DEFAULT_ANNEAL, OptimConfig, ScheduleConfig
from deepspeech_app.config.train import TrainingConfig
from deepspeech_app.data.plan import Position


def progress(
    config: TrainingConfig, position: Position, steps_in_epoch: int, fraction: float
) -> float:
    """The share of the run that is done after `fraction` of the step at `position`."""
    by_epochs = (position.epoch + (position.index + fraction) / steps_in_epoch) / int(config.epochs)
    by_steps = (position.step + fraction) / config.max_steps if config.max_steps else 0.0
    return max(by_epochs, by_steps)


def learning_rate(
    schedule: ScheduleConfig,
    optim: OptimConfig,
    training: TrainingConfig,
    position: Position,
    steps_in_epoch: int,
    scores: Sequence[float] = (),
) -> float:
    """The rate of the step at `position`. `scores` are the monitored metric's values so far."""
    # Taken in the middle of the step, so that neither the first nor the last has a rate of zero.
    done = progress(training, position, steps_in_epoch, 0.5)
    warmed = math.inf  # 1 at the end of the warm-up
    if schedule.warmup_steps:
        warmed = (position.step + 0.5) / schedule.warmup_steps
    elif schedule.warmup:
        warmed = done / schedule.warmup
    decayed = 0.0  # share of the rest of the run
    if warmed > 1:
        warmup_share = done / warmed
        decayed = (done - warmup_share) / (1 - warmup_share)

    match schedule:
        case configs.CosineConfig(final_ratio=floor):
            factor = floor + (1 - floor) * (1 + math.cos(math.pi * decayed)) / 2
        case configs.AnnealConfig():
            factor = (optim.learning_anneal or DEFAULT_ANNEAL) ** -position.epoch
        case configs.ConstantConfig():
            factor = 1.0
        case configs.LinearConfig(final_ratio=floor):
            factor = floor + (1 - floor) * (1 - decayed)
        case configs.PiecewiseConfig(in_steps=in_steps):
            epochs = position.epoch + position.index / steps_in_epoch
            factor = _piecewise(schedule, position.step if in_steps else epochs)
        case configs.NoamConfig():
            warmups = position.step + 1 if warmed == math.inf else warmed  # none counts as one step
            factor = max(warmups, 1) ** -0.5
        case configs.PlateauConfig(factor=cut, patience=patience, final_ratio=floor):
            runs = validations_without_improvement(scores, training.min_delta)
            plateaus = [run for run in runs if run > 0 and run % patience == 0]
            factor = max(floor, cut ** len(plateaus))
        case _:
            raise TypeError(f"No schedule is known for {schedule}")
    return float(optim.learning_rate * min(warmed, 1.0) * factor)


def _piecewise(schedule: configs.PiecewiseConfig, now: float) -> float:
    ratios = [1.0, *schedule.ratios]
    if schedule.interpolate:
        return float(np.interp(now, [0.0, *schedule.milestones], ratios))
    return ratios[bisect.bisect_right(schedule.milestones, now)]


def validations_without_improvement(scores: Sequence[float], min_delta: float) -> list[int]:
    """For each score, the number of validations in a row without a new best."""
    best = math.inf
    run = 0
    runs = []
    for score in scores:
        if score < best - min_delta:
            best = score
            run = 0
        else:
            run += 1
        runs.append(run)
    return runs
