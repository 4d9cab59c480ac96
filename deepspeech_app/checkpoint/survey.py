"""Comparing the runs below a folder, from their small files alone."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from deepspeech_app.checkpoint import names
from deepspeech_app.checkpoint.store import Store, get_text, open_store
from deepspeech_app.config.checkpointing import GcsCheckpointingConfig
from deepspeech_app.config.fields import Role, walk
from deepspeech_app.config.identity import Settings, flatten_plain
from deepspeech_app.config.train import Monitor, TrainConfig

_ALL_SETTINGS = TrainConfig(checkpointing=GcsCheckpointingConfig())
_NO_EFFECT = {key for key, _, role in walk(_ALL_SETTINGS) if role is Role.FREE}


@dataclass(frozen=True)
class RunSummary:
    name: str
    status: str
    steps: int | None = None
    monitor: Monitor | None = None
    score: float | None = None
    settings: Settings | None = None


def survey(address: str) -> list[RunSummary]:
    """Best first."""
    found = [_summarise(name, open_store(f"{address}/{name}")) for name in _run_folders(address)]
    return sorted(found, key=_rank)


def _rank(run: RunSummary) -> tuple[bool, str, float, str]:
    if run.score is None or run.monitor is None:
        return True, "", 0, run.name
    return False, run.monitor, run.monitor.sign * run.score, run.name


def _run_folders(address: str) -> list[str]:
    if address.startswith("gs://"):
        from deepspeech_app.checkpoint.gcs import GcsStore  # its client is slow to import

        bucket, _, folder = address.removeprefix("gs://").partition("/")
        return GcsStore(bucket, folder).folders_with(names.CONFIG)
    return [str(path.parent.relative_to(address)) for path in Path(address).rglob(names.CONFIG)]


def _summarise(name: str, store: Store) -> RunSummary:
    try:
        settings = flatten_plain(yaml.safe_load(get_text(store, names.CONFIG)))
        monitor, files = Monitor(settings["training.monitor"]), store.list()
        if names.RESULT in files:
            result = json.loads(get_text(store, names.RESULT))
            score = None if result["status"] == "diverged" else result[f"best_{monitor}"]
            return RunSummary(name, result["status"], result["steps"], monitor, score, settings)
        # A line that is still being written has no end yet.
        lines = get_text(store, names.METRICS).split("\n")[:-1] if names.METRICS in files else []
        events = [json.loads(line) for line in lines]
        scores = [event[monitor] for event in events if event["event"] == "validation"]
        score = min(
            (score for score in scores if score is not None),
            key=lambda score: monitor.sign * score,
            default=None,
        )
        steps = events[-1]["step"] if events else 0
        return RunSummary(name, "unfinished", steps, monitor, score, settings)
    except (OSError, ValueError, LookupError, TypeError, AttributeError, yaml.YAMLError):
        return RunSummary(name, "unreadable")


def differing_keys(runs: list[RunSummary]) -> list[str]:
    """The settings that affect the weights, and differ among the runs that have them."""
    values: dict[str, list[Any]] = {}
    for run in runs:
        for key, value in (run.settings or {}).items():
            if key not in _NO_EFFECT:
                values.setdefault(key, []).append(value)
    return [key for key, seen in values.items() if any(value != seen[0] for value in seen)]
