"""What training reports, and the interface of those who listen."""

import json
import math
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

Record = dict[str, Any]  # one line of metrics.jsonl


@dataclass(frozen=True)
class StepReport:
    step: int  # counting from 1, like the epoch
    epoch: int
    loss: float
    lr: float
    grad_norm: float  # before clipping
    loss_scale: float
    utterances: int
    audio_seconds: float
    skipped: bool
    terms: dict[str, float] = field(default_factory=dict)  # of the loss, if it has several
    seconds: float = 0.0  # with the wait for data
    wait_seconds: float = 0.0
    progress: float = 0.0  # share of the run that is done

    def record(self) -> Record:
        fields = asdict(self)
        return {"event": "step", **fields.pop("terms"), **fields}


class Sample(NamedTuple):
    set_name: str
    number: int  # in that set
    reference: str
    hypothesis: str


@dataclass(frozen=True)
class ValidationReport:
    step: int
    epoch: int
    metrics: dict[str, float]  # of the monitored set
    sets: dict[str, dict[str, float]]  # each set's own, if there are several
    samples: list[Sample]
    is_best: bool = False
    event: str = "validation"  # or "average", for the mean of the best models

    def record(self) -> Record:
        record = {"event": self.event, "step": self.step, "epoch": self.epoch, **self.metrics}
        return record | {"sets": self.sets} if self.sets else record


def to_line(record: Record) -> str:
    return json.dumps(_finite(record)) + "\n"


def _finite(value: Any) -> Any:
    """JSON has no NaN or infinity, so those become null."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    return None if isinstance(value, float) and not math.isfinite(value) else value


class Tracker:
    """Hears of a run's progress, on rank 0. It cannot change the run."""

    def step(self, report: StepReport) -> None:
        """After every step."""

    def validation(self, report: ValidationReport) -> None:
        """After every validation."""

    def close(self) -> None:
        """However the run ends."""
