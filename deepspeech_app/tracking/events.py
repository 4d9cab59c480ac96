"""What training reports, and the interface of those who listen."""

import json
import math
from dataclasses import asdict, dataclass
from typing import Any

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
    seconds: float = 0.0  # with the wait for data
    wait_seconds: float = 0.0
    progress: float = 0.0  # share of the run that is done

    def record(self) -> Record:
        return {"event": "step", **asdict(self)}


@dataclass(frozen=True)
class ValidationReport:
    step: int
    epoch: int
    metrics: dict[str, float]
    samples: list[tuple[str, str]]  # reference, hypothesis
    is_best: bool = False

    def record(self) -> Record:
        return {"event": "validation", "step": self.step, "epoch": self.epoch, **self.metrics}


def to_line(record: Record) -> str:
    """JSON has no NaN or infinity, so those become null."""
    finite = {
        key: None if isinstance(value, float) and not math.isfinite(value) else value
        for key, value in record.items()
    }
    return json.dumps(finite) + "\n"


class Tracker:
    """Hears of a run's progress, on rank 0. It cannot change the run."""

    def step(self, report: StepReport) -> None:
        """After every step."""

    def validation(self, report: ValidationReport) -> None:
        """After every validation."""

    def close(self) -> None:
        """However the run ends."""
