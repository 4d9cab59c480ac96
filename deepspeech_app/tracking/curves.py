"""A run's history and settings, as the curves and values that dashboards show."""

import itertools
import json
from collections.abc import Sequence
from typing import Any

from deepspeech_app.training.history import is_step_line
from deepspeech_app.training.reports import Record

Curve = list[tuple[int, float]]


def curves(history: Sequence[str], max_points: int = 2000) -> dict[str, Curve]:
    """Each scalar against the step. A long run's steps are subsampled."""
    is_step = [is_step_line(line) for line in history]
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
