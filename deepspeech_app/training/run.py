"""The parts of a run that the loop works with."""

import math
from dataclasses import dataclass, field

from deepspeech_app.config.train import Precision, TrainConfig
from deepspeech_app.data.loader import Loader
from deepspeech_app.data.training_data import TrainingData
from deepspeech_app.tracking.events import Tracker
from deepspeech_app.training.ranks import Ranks
from deepspeech_app.training.schedules import validations_without_gain
from deepspeech_app.training.state import TrainingState


@dataclass
class Run:
    config: TrainConfig
    state: TrainingState
    data: TrainingData
    loader: Loader
    ranks: Ranks
    precision: Precision  # never auto
    trackers: list[Tracker] = field(default_factory=list)

    @property
    def is_finished(self) -> bool:
        position, length = self.state.position, self.config.training
        is_long_enough = position.step >= (length.max_steps or math.inf)
        return is_long_enough or position.epoch >= length.epochs or self.is_out_of_patience

    @property
    def is_out_of_patience(self) -> bool:
        config, scores = self.config.training, self.state.results.scores
        if not (config.patience and scores):
            return False
        return validations_without_gain(scores, config.min_delta)[-1] >= config.patience

    @property
    def has_diverged(self) -> bool:
        return self.state.results.skipped_in_a_row >= self.config.training.max_skipped_steps
