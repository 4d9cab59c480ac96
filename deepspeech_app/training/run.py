"""A run as the loop sees it: its settings, its state, and the parts that work on them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from torch import Tensor

from deepspeech_app.callback import Callback
from deepspeech_app.config.train import TrainConfig
from deepspeech_app.data.dataset import TrainingData
from deepspeech_app.data.loader import Loader
from deepspeech_app.models.base import AcousticModel
from deepspeech_app.training.history import to_line
from deepspeech_app.training.objective import Objective
from deepspeech_app.training.ranks import Ranks
from deepspeech_app.training.reports import Record, Tracker
from deepspeech_app.training.schedules import validations_without_improvement
from deepspeech_app.training.state import TrainingState


@dataclass
class Run:
    """Everything that the loop works with. `build.py` makes one."""

    config: TrainConfig  # with nothing left on auto
    state: TrainingState
    loader: Loader
    ranks: Ranks
    objective: Objective
    score: Callable[[Iterable[tuple[str, str]]], dict[str, float]]  # of (reference, hypothesis)
    model_with: Callable[[dict[str, Tensor]], AcousticModel]  # a whole copy, with these weights
    callbacks: Sequence[Callback] = ()  # on every rank, in this order
    trackers: list[Tracker] = field(default_factory=list)  # on rank 0

    def record(self, record: Record) -> None:
        """Add a line to the history, and tell the trackers."""
        self.state.results.history.append(to_line(record))
        lines = tuple(self.state.results.history)  # a copy, which their threads may keep
        for tracker in self.trackers:
            tracker.history(lines)

    @property
    def data(self) -> TrainingData:
        return self.loader.data

    @property
    def is_sharded(self) -> bool:
        return self.config.training.shards(self.ranks.size) > 1

    @property
    def is_finished(self) -> bool:
        config = self.config.training
        position = self.state.position
        if config.max_steps and position.step >= config.max_steps:
            return True
        return position.epoch >= int(config.epochs) or self.has_stopped_early

    @property
    def validation_is_due(self) -> bool:
        config = self.config.training
        position = self.state.position
        if position.step <= self.state.results.validated_step:
            return False
        by_epoch = config.validate_each_epoch and position.index == 0
        by_steps = config.validate_every > 0 and position.step % config.validate_every == 0
        return by_epoch or by_steps or self.is_finished

    @property
    def has_stopped_early(self) -> bool:
        config = self.config.training
        scores = self.state.results.scores
        if not (config.patience and scores):
            return False
        return validations_without_improvement(scores, config.min_delta)[-1] >= config.patience

    @property
    def has_diverged(self) -> bool:
        return self.state.results.skipped_in_a_row >= self.config.training.max_skipped_steps
