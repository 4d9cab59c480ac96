"""A run's history, as named curves for pictures and dashboards."""

import itertools
import json
from collections.abc import Sequence

from deepspeech_app.tracking.events import Record

Curve = list[tuple[int, float]]


def curves(history: Sequence[str], most_points: int = 2000) -> dict[str, Curve]:
    """What is worth plotting against the step, thinned out in a long run."""
    is_step = [line.startswith('{"event": "step"') for line in history]
    steps = list(itertools.compress(history, is_step))
    others = [line for line, step in zip(history, is_step, strict=True) if not step]
    found: dict[str, Curve] = {}
    for record in map(json.loads, steps[:: len(steps) // most_points + 1] + others):
        for name, value in scalars(record).items():
            found.setdefault(name, []).append((record["step"], value))
    return found


def scalars(record: Record) -> dict[str, float]:
    """A record's numbers, under the names that dashboards show."""
    if record["event"] == "step":
        names = ("loss", "ctc_loss", "smoothing_loss", "lr", "grad_norm", "loss_scale")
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
