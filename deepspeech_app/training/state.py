"""The state that changes during training, and the run that holds it."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import torch
from torch.amp.grad_scaler import GradScaler
from torch.utils._pytree import tree_leaves

from deepspeech_app.callback import Callback
from deepspeech_app.checkpoint.contents import Contents, describe_model, restore_model
from deepspeech_app.checkpoint.writer import snapshot
from deepspeech_app.config.optim import OptimConfig
from deepspeech_app.config.train import TrainingConfig
from deepspeech_app.data.dataset import TrainingData
from deepspeech_app.data.loader import Loader
from deepspeech_app.data.plan import Position
from deepspeech_app.models.base import AcousticModel
from deepspeech_app.tensors import gathered, sharded_like
from deepspeech_app.training.history import to_line
from deepspeech_app.training.objective import Objective
from deepspeech_app.training.ranks import Ranks
from deepspeech_app.training.reports import Record, Tracker
from deepspeech_app.training.schedules import validations_without_improvement


@dataclass(frozen=True)
class ValidatedModel:
    """The weights are a copy that never changes, without the model's constant module."""

    position: dict[str, int]
    score: float
    metrics: dict[str, float]
    state_dict: dict[str, torch.Tensor]

    @property
    def order(self) -> tuple[float, ...]:
        return model_order(self.score, self.metrics)


def model_order(score: float, metrics: dict[str, float]) -> tuple[float, ...]:
    """Lower is better. Empty and garbled output can have the same WER, but seldom the same CER."""
    return score, metrics.get("cer", 0), metrics["loss"]


@dataclass
class Results:
    history: list[str] = field(default_factory=list)  # the lines of metrics.jsonl
    best: list[ValidatedModel] = field(default_factory=list)  # best first
    average: ValidatedModel | None = None  # the average of `best` when the run last finished
    scores: list[float] = field(default_factory=list)  # the monitored metric, lower is better
    language_model: dict[str, Any] | None = None  # tuned for the final model
    validated_step: int = 0
    skipped_steps: int = 0
    skipped_in_a_row: int = 0
    archived_lines: int = 0  # of `history`; they are a sample of those in the archives
    environment: dict[str, str] = field(default_factory=dict)  # of the last launch that trained
    tracking_id: str | None = None  # its name for MLflow and Weights & Biases
    notes: list[str] = field(default_factory=list)  # all that may have changed the result

    @property
    def final_model(self) -> ValidatedModel | None:
        candidates = [self.average] if self.average else []
        return min(candidates + self.best[:1], key=lambda one: one.order, default=None)

    def to_plain(self) -> dict[str, Any]:
        """Shares the saved models' weights, and copies everything that can change."""
        return vars(self) | {
            "history": "".join(self.history),
            "best": [dict(vars(candidate)) for candidate in self.best],
            "average": self.average and dict(vars(self.average)),
            "scores": list(self.scores),
            "notes": list(self.notes),
        }

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> "Results":
        best = [ValidatedModel(**model) for model in plain["best"]]
        average = plain["average"] and ValidatedModel(**plain["average"])
        history = plain["history"].splitlines(keepends=True)
        return replace(cls(**plain), history=history, best=best, average=average)


@dataclass
class TrainingState:
    """Holds live objects. They are copied only when the run is saved."""

    model: AcousticModel
    optimizer: torch.optim.Optimizer
    scaler: GradScaler
    moving_average: AcousticModel | None = None
    callbacks: dict[str, Callback] = field(default_factory=dict)  # in the order they run
    position: Position = field(default_factory=Position)
    results: Results = field(default_factory=Results)

    def snapshot(self, spare: Contents | None = None) -> Contents:
        """A copy of all that changes. `spare` is an earlier copy, to be overwritten."""
        return {**snapshot(self._live(), spare), "results": self.results.to_plain()}

    def send_shards(self) -> None:
        """What the other ranks do while rank 0 takes a snapshot."""
        for leaf in tree_leaves(self._live()):
            gathered(leaf)

    def _live(self) -> Contents:
        states = self.optimizer.state
        return {
            "state_dict": self.model.changing_state(),
            "optimizer": {n: states[p] for n, p in self.model.named_parameters() if p in states},
            "scaler": self.scaler.state_dict(),
            "moving_average": self.moving_average and self.moving_average.changing_state(),
            "callbacks": {name: each.state_dict() for name, each in self.callbacks.items()},
            "position": asdict(self.position),
        }

    def restore(self, contents: Contents) -> None:
        """Restore the parts that `contents` has. The optimizer keeps the config's settings."""
        self.model.load_changing_state(contents["state_dict"])
        self.position = Position(**contents["position"])
        if "optimizer" in contents:
            ordered = [p for group in self.optimizer.param_groups for p in group["params"]]
            index = {parameter: number for number, parameter in enumerate(ordered)}
            named = dict(self.model.named_parameters())
            states = {
                index[named[name]]: {key: sharded_like(x, named[name]) for key, x in each.items()}
                for name, each in contents["optimizer"].items()
            }
            self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": states})
        if contents.get("scaler"):  # empty if it was saved on a machine that needed none
            self.scaler.load_state_dict(contents["scaler"])
        if self.moving_average:
            weights = contents.get("moving_average") or contents["state_dict"]
            self.moving_average.load_changing_state(weights)
        for name, saved in contents.get("callbacks", {}).items():
            if name in self.callbacks:
                self.callbacks[name].load_state_dict(saved)
        if "results" in contents:
            self.results = Results.from_plain(contents["results"])


@dataclass
class Run:
    """Everything that the loop works with."""

    state: TrainingState
    loader: Loader
    ranks: Ranks
    objective: Objective
    score: Callable[[Iterable[tuple[str, str]]], dict[str, float]]
    learning_rate: Callable[[Position, int, Sequence[float]], float]
    training: TrainingConfig
    optim: OptimConfig
    fixed_loss_scale: float | None
    log_every: int
    trackers: list[Tracker] = field(default_factory=list)

    @property
    def data(self) -> TrainingData:
        return self.loader.data

    @property
    def is_sharded(self) -> bool:
        return self.training.shards(self.ranks.size) > 1

    def record(self, record: Record) -> None:
        """Add a line to the history, and tell the trackers."""
        self.state.results.history.append(to_line(record))
        lines = tuple(self.state.results.history)  # a copy, which their threads may keep
        for tracker in self.trackers:
            tracker.history(lines)

    def model_with(self, weights: dict[str, torch.Tensor]) -> AcousticModel:
        """An unsharded copy of the model, with this `changing_state`."""
        if self.is_sharded:  # FSDP's modules cannot be copied
            described = describe_model(self.state.model, self.data.alphabet, "", 0)
            return restore_model(described | {"state_dict": dict(weights)}).to(self.ranks.device)
        model = self.state.model.clone()
        model.load_changing_state(weights)
        return model

    @property
    def is_finished(self) -> bool:
        position, length = self.state.position, self.training
        is_long_enough = position.step >= (length.max_steps or math.inf)
        return is_long_enough or position.epoch >= int(length.epochs) or self.has_stopped_early

    @property
    def validation_is_due(self) -> bool:
        position, config = self.state.position, self.training
        by_epoch = config.validate_each_epoch and position.index == 0
        by_steps = config.validate_every > 0 and position.step % config.validate_every == 0
        is_new = position.step > self.state.results.validated_step
        return is_new and (by_epoch or by_steps or self.is_finished)

    @property
    def has_stopped_early(self) -> bool:
        config, scores = self.training, self.state.results.scores
        if not (config.patience and scores):
            return False
        return validations_without_improvement(scores, config.min_delta)[-1] >= config.patience

    @property
    def has_diverged(self) -> bool:
        return self.state.results.skipped_in_a_row >= self.training.max_skipped_steps
