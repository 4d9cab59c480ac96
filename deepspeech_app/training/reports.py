"""What the loop reports, and the interface through which trackers receive it."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

Record = dict[str, Any]  # one line of metrics.jsonl


@dataclass(frozen=True)
class StepReport:
    """The numbers of one optimizer step."""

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
        """Its line in the history."""
        fields = asdict(self)
        terms = fields.pop("terms")
        return {"event": "step", **terms, **fields}


class Sample(NamedTuple):
    """What a model made of one validation clip."""

    set_name: str
    number: int  # in that set
    reference: str
    hypothesis: str


@dataclass(frozen=True)
class ValidationReport:
    """The scores of one validation."""

    step: int
    epoch: int
    metrics: dict[str, float]  # of the monitored set
    sets: dict[str, dict[str, float]]  # each set's own, if there are several
    samples: list[Sample]
    is_best: bool = False
    event: str = "validation"  # or "average", for the average of the best models

    def record(self) -> Record:
        """Its line in the history."""
        record = {"event": self.event, "step": self.step, "epoch": self.epoch, **self.metrics}
        if self.sets:
            record["sets"] = self.sets
        return record


class Tracker:
    """Receives a run's progress on rank 0. It cannot change the run."""

    def history(self, lines: Sequence[str]) -> None:
        """After the history gains a line, which is the last. The others may have been thinned."""

    def step(self, report: StepReport) -> None:
        """After every step."""

    def validation(self, report: ValidationReport) -> None:
        """After every validation."""

    def finish(self, status: str) -> None:
        """Once the run has ended and is saved. `status` is finished or diverged."""

    def close(self) -> None:
        """At the end of every launch."""
