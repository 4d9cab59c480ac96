"""A run's history and settings, as the curves and values that dashboards show."""

import json
from collections.abc import Sequence

from deepspeech_app.config.fields import flatten
from deepspeech_app.config.train import TrainConfig
from deepspeech_app.training.history import is_step_line
from deepspeech_app.training.reports import Record

_MAX_POINTS = 2000


def curves(history: Sequence[str]) -> dict[str, dict[int, float]]:
    """Each scalar's values by step. A long run's steps are subsampled."""
    steps = [line for line in history if is_step_line(line)]
    others = [line for line in history if not is_step_line(line)]
    stride = len(steps) // _MAX_POINTS + 1
    found: dict[str, dict[int, float]] = {}
    for record in map(json.loads, steps[::stride] + others):
        for name, value in scalars(record).items():
            found.setdefault(name, {})[record["step"]] = value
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


def hyperparameters(config: TrainConfig) -> dict[str, int | float | str]:
    """The settings that dashboards show, in the types that all of them take."""
    return {
        key: value if isinstance(value, int | float | str) else json.dumps(value)
        for key, value in flatten(config).items()
        if not key.startswith(("checkpointing.", "visualization."))
    }
