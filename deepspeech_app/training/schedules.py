"""The learning rate, as a function of where the run stands. There is no state to save."""

import math

from deepspeech_app.config.optim import DEFAULT_ANNEAL, AnnealConfig, CosineConfig
from deepspeech_app.config.train import TrainConfig, TrainingConfig
from deepspeech_app.data.plan import Position


def progress(config: TrainingConfig, position: Position, steps_in_epoch: int, into: float) -> float:
    """The share of the run that is done, `into` of the way through the step at `position`."""
    by_epochs = (position.epoch + (position.index + into) / steps_in_epoch) / config.epochs
    by_steps = (position.step + into) / config.max_steps if config.max_steps else 0.0
    return max(by_epochs, by_steps)


def learning_rate(config: TrainConfig, position: Position, steps_in_epoch: int) -> float:
    schedule = config.schedule
    # Taken in the middle of the step, so that neither the first nor the last has a rate of zero.
    done = progress(config.training, position, steps_in_epoch, 0.5)
    if schedule.warmup_steps:
        warmed = (position.step + 0.5) / schedule.warmup_steps
    else:
        warmed = done / schedule.warmup if schedule.warmup else math.inf
    warmup_share = done / warmed
    decayed = (done - warmup_share) / (1 - warmup_share) if warmed > 1 else 0.0

    match schedule:
        case CosineConfig(final_ratio=floor):
            factor = floor + (1 - floor) * (1 + math.cos(math.pi * decayed)) / 2
        case AnnealConfig():
            factor = (config.optim.learning_anneal or DEFAULT_ANNEAL) ** -position.epoch
        case _:
            raise TypeError(f"No schedule is known for {schedule}")
    return float(config.optim.learning_rate * min(warmed, 1.0) * factor)
