"""A run's history: its reports, the trackers that receive them, metrics.jsonl and its curves."""

import itertools
import json
import math
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from deepspeech_app.storage.local import write_text

Record = dict[str, Any]  # one line of metrics.jsonl

MAX_LINES = 20_000  # in a checkpoint: about 6 MB
_KEPT_LINES = 4000
_STEP, _STEP_LINE = re.compile(r'"step": (\d+)'), '{"event": "step"'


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
    event: str = "validation"  # or "average", for the average of the best models

    def record(self) -> Record:
        record = {"event": self.event, "step": self.step, "epoch": self.epoch, **self.metrics}
        return record | {"sets": self.sets} if self.sets else record


def to_line(record: Record) -> str:
    return json.dumps(_finite(record)) + "\n"


def read_records(metrics_file: bytes) -> list[Record]:
    """A line that is still being written is left out."""
    return [json.loads(line) for line in metrics_file.split(b"\n")[:-1]]


def _finite(value: Any) -> Any:
    """JSON has no NaN or infinity, so those become null."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    return None if isinstance(value, float) and not math.isfinite(value) else value


def thin(history: list[str]) -> list[str]:
    """A sample of the step lines and one of the other lines, each spread evenly over the run."""
    steps = [int(match[1]) if (match := _STEP.search(line)) else 0 for line in history]
    is_step = [line.startswith(_STEP_LINE) for line in history]
    has_room = len(history) - sum(is_step) <= _KEPT_LINES
    last: dict[tuple[bool, int], int] = {}
    for number, (step, kind) in enumerate(zip(steps, is_step, strict=True)):
        slot = number if has_room and not kind else step * _KEPT_LINES // (steps[-1] + 1)
        last[kind, slot] = number
    return [history[number] for number in sorted(last.values())]


class Tracker:
    """Receives a run's progress on rank 0. It cannot change the run."""

    def step(self, report: StepReport) -> None:
        """After every step."""

    def validation(self, report: ValidationReport) -> None:
        """After every validation."""

    def finish(self) -> None:
        """Once the run has finished or diverged, and is saved."""

    def close(self) -> None:
        """At the end of every launch."""


Curve = list[tuple[int, float]]


def curves(history: Sequence[str], max_points: int = 2000) -> dict[str, Curve]:
    """Each scalar against the step. A long run's steps are subsampled."""
    is_step = [line.startswith(_STEP_LINE) for line in history]
    steps = list(itertools.compress(history, is_step))
    others = [line for line, step in zip(history, is_step, strict=True) if not step]
    found: dict[str, Curve] = {}
    for record in map(json.loads, steps[:: len(steps) // max_points + 1] + others):
        for name, value in scalars(record).items():
            found.setdefault(name, []).append((record["step"], value))
    return found


def scalars(record: Record) -> dict[str, float]:
    """A record's numbers, under the names that dashboards show."""
    if record["event"] == "step":
        losses = [name for name in record if name.endswith("loss")]
        names = [*losses, "lr", "grad_norm", "loss_scale"]
        values = {f"train/{name}": record.get(name) for name in names}
        values["train/audio_seconds_per_second"] = record["audio_seconds"] / record["seconds"]
    else:
        event = record["event"]
        groups = {f"{event}_{name}": scores for name, scores in record.get("sets", {}).items()}
        values = {
            f"{group}/{name}": value
            for group, scores in {event: record, **groups}.items()
            for name, value in scores.items()
            if name not in ("event", "step", "epoch", "sets")
        }
    return {name: value for name, value in values.items() if value is not None}


def hyperparameters(settings: dict[str, Any]) -> dict[str, int | float | str]:
    """The settings that dashboards show, in the types that all of them take."""
    return {
        key: value if isinstance(value, int | float | str) else json.dumps(value)
        for key, value in settings.items()
        if not key.startswith(("checkpointing.", "visualization."))
    }


class MetricsFile(Tracker):
    def __init__(self, path: Path, history: list[str]) -> None:
        """`history` is the run's live list of lines."""
        self._path, self._history = path, history
        self._rewrite()  # drops the steps that a kill has undone

    def _rewrite(self) -> None:
        write_text(self._path, "".join(self._history))
        self._file = self._path.open("ab", buffering=0)
        self._written = len(self._history)

    def step(self, report: StepReport) -> None:
        self._write_new_lines()

    def validation(self, report: ValidationReport) -> None:
        self._write_new_lines()

    def finish(self) -> None:
        self._write_new_lines()

    def _write_new_lines(self) -> None:
        if len(self._history) < self._written:  # it was thinned
            self._file.close()
            self._rewrite()
        if lines := self._history[self._written :]:
            self._file.write("".join(lines).encode())
            self._written += len(lines)

    def close(self) -> None:
        self._file.close()
