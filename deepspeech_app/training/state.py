"""All that changes while a model trains. It holds live objects, and is serialised when saved."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any

import torch
from torch.amp.grad_scaler import GradScaler

from deepspeech_app.checkpoint.format import Contents
from deepspeech_app.checkpoint.snapshot import snapshot
from deepspeech_app.data.plan import Position
from deepspeech_app.model.network import DeepSpeech


@dataclass(frozen=True)
class Candidate:
    """A validated model. Its weights are a copy that never changes."""

    position: dict[str, int]
    metrics: dict[str, float]
    state_dict: dict[str, torch.Tensor]


@dataclass
class Results:
    history: list[str] = field(default_factory=list)  # the lines of metrics.jsonl
    best: list[Candidate] = field(default_factory=list)  # best first
    validated_step: int = 0
    skipped_steps: int = 0
    skipped_in_a_row: int = 0

    def to_plain(self) -> dict[str, Any]:
        """Shares the candidates' weights, and nothing that will change."""
        best = [dict(vars(candidate)) for candidate in self.best]
        return vars(self) | {"history": "".join(self.history), "best": best}

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> "Results":
        best = [Candidate(**candidate) for candidate in plain["best"]]
        return replace(cls(**plain), history=plain["history"].splitlines(True), best=best)


@dataclass
class TrainingState:
    model: DeepSpeech
    optimizer: torch.optim.Optimizer
    scaler: GradScaler
    position: Position = field(default_factory=Position)
    results: Results = field(default_factory=Results)

    def snapshot(self, spare: Contents | None = None) -> Contents:
        """A copy that training cannot change. `spare` is an earlier one, to be overwritten."""
        live = {
            "state_dict": self.model.state_dict(),
            "optimizer": self.optimizer.state_dict()["state"],
            "scaler": self.scaler.state_dict(),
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
        if "results" in contents:
            self.results = Results.from_plain(contents["results"])
