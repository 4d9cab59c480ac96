"""All that changes while a model trains. It holds live objects, and is serialised when saved."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any

import torch
from torch.amp.grad_scaler import GradScaler

from deepspeech_app.callback import Callback
from deepspeech_app.checkpoint.model import Contents
from deepspeech_app.checkpoint.snapshot import snapshot
from deepspeech_app.data.plan import Position
from deepspeech_app.model.network import DeepSpeech


@dataclass(frozen=True)
class Candidate:
    """A validated model. Its weights are a copy that never changes."""

    position: dict[str, int]
    score: float
    metrics: dict[str, float]
    state_dict: dict[str, torch.Tensor]


@dataclass
class Results:
    history: list[str] = field(default_factory=list)  # the lines of metrics.jsonl
    best: list[Candidate] = field(default_factory=list)  # best first
    average: Candidate | None = None  # of `best`, as they were when the run last finished
    scores: list[float] = field(default_factory=list)  # the monitored metric, lower is better
    validated_step: int = 0
    skipped_steps: int = 0
    skipped_in_a_row: int = 0

    @property
    def winner(self) -> Candidate | None:
        candidates = [self.average] if self.average else []
        return min(candidates + self.best[:1], key=lambda one: one.score, default=None)

    def to_plain(self) -> dict[str, Any]:
        """Shares the candidates' weights, and nothing that will change."""
        return vars(self) | {
            "history": "".join(self.history),
            "best": [dict(vars(candidate)) for candidate in self.best],
            "average": self.average and dict(vars(self.average)),
            "scores": list(self.scores),
        }

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> "Results":
        return replace(
            cls(**plain),
            history=plain["history"].splitlines(keepends=True),
            best=[Candidate(**candidate) for candidate in plain["best"]],
            average=plain["average"] and Candidate(**plain["average"]),
        )


@dataclass
class TrainingState:
    model: DeepSpeech
    optimizer: torch.optim.Optimizer
    scaler: GradScaler
    moving_average: DeepSpeech | None = None
    callbacks: dict[str, Callback] = field(default_factory=dict)  # in the order they run
    position: Position = field(default_factory=Position)
    results: Results = field(default_factory=Results)

    def snapshot(self, spare: Contents | None = None) -> Contents:
        """A copy that training cannot change. `spare` is an earlier one, to be overwritten."""
        live = {
            "state_dict": self.model.state_dict(),
            "optimizer": self.optimizer.state_dict()["state"],
            "scaler": self.scaler.state_dict(),
            "moving_average": self.moving_average and self.moving_average.state_dict(),
            "callbacks": {name: each.state_dict() for name, each in self.callbacks.items()},
            "position": asdict(self.position),
        }
        return {**snapshot(live, spare), "results": self.results.to_plain()}

    def restore(self, contents: Contents) -> None:
        """Take the parts that are there. The optimizer's settings stay the config's."""
        self.model.load_state_dict(contents["state_dict"])
        self.position = Position(**contents["position"])
        if "optimizer" in contents:
            state = self.optimizer.state_dict() | {"state": contents["optimizer"]}
            self.optimizer.load_state_dict(state)
        if contents.get("scaler"):  # empty if it was saved on a machine that needed none
            self.scaler.load_state_dict(contents["scaler"])
        if self.moving_average:
            weights = contents.get("moving_average") or contents["state_dict"]
            self.moving_average.load_state_dict(weights)
        for name, kept in contents.get("callbacks", {}).items():
            if name in self.callbacks:
                self.callbacks[name].load_state_dict(kept)
        if "results" in contents:
            self.results = Results.from_plain(contents["results"])
