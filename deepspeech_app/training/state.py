"""All that changes during training, and so all that a checkpoint has to bring back."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Protocol

import torch
from torch.amp.grad_scaler import GradScaler
from torch.utils._pytree import tree_leaves

from deepspeech_app.checkpoint.contents import Contents
from deepspeech_app.checkpoint.writer import snapshot
from deepspeech_app.data.plan import Position
from deepspeech_app.models.base import AcousticModel
from deepspeech_app.tensors import gathered, sharded_like


@dataclass(frozen=True)
class ValidatedModel:
    """A copy of the weights that were validated, without the model's constant module."""

    position: dict[str, int]
    score: float
    metrics: dict[str, float]
    state_dict: dict[str, torch.Tensor]

    @property
    def order(self) -> tuple[float, ...]:
        return model_order(self.score, self.metrics)


def model_order(score: float, metrics: dict[str, float]) -> tuple[float, ...]:
    """A key that sorts the best model first.

    Empty and garbled output can have the same WER, but seldom the same CER.
    """
    return score, metrics.get("cer", 0), metrics["loss"]


@dataclass
class Results:
    """What a run has found so far. Its models and metrics are written again from this."""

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
        """The better of the best model and the average. On a tie, it is the average."""
        candidates = [self.average] if self.average else []
        return min(candidates + self.best[:1], key=lambda one: one.order, default=None)

    def to_plain(self) -> dict[str, Any]:
        """For a checkpoint. It shares the models' weights, and copies all that can change."""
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


class Stateful(Protocol):
    """Something that keeps its own state in the checkpoint."""

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: dict[str, Any]) -> None: ...


@dataclass
class TrainingState:
    """The live objects that a step changes. They are copied only when the run is saved."""

    model: AcousticModel
    optimizer: torch.optim.Optimizer
    scaler: GradScaler
    moving_average: AcousticModel | None = None
    callbacks: Mapping[str, Stateful] = field(default_factory=dict)
    position: Position = field(default_factory=Position)
    results: Results = field(default_factory=Results)

    def snapshot(self, spare: Contents | None = None) -> Contents:
        """A copy of all that changes. `spare` is an earlier copy, to be overwritten."""
        return {**snapshot(self._live(), spare), "results": self.results.to_plain()}

    def send_shards(self) -> None:
        """Send this rank's share of a sharded model to rank 0, which is taking a snapshot."""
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
            self._restore_optimizer(contents["optimizer"])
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

    def _restore_optimizer(self, by_name: dict[str, dict[str, torch.Tensor]]) -> None:
        """torch wants each weight's state by its place among the optimizer's groups."""
        ordered = [weight for group in self.optimizer.param_groups for weight in group["params"]]
        places = {weight: place for place, weight in enumerate(ordered)}
        weights = dict(self.model.named_parameters())
        states = {}
        for name, saved in by_name.items():
            weight = weights[name]
            states[places[weight]] = {key: sharded_like(x, weight) for key, x in saved.items()}
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": states})
