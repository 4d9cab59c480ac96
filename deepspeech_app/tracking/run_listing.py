"""Listing the runs below a folder, without opening their checkpoints."""

import json
from dataclasses import dataclass, field
from typing import Any

import yaml

from deepspeech_app.checkpoint.activity import Activity, read_activity
from deepspeech_app.checkpoint.run_folder import CONFIG, METRICS, RESULT
from deepspeech_app.config.fields import Role, Settings, flatten_plain, iter_settings
from deepspeech_app.config.train import Monitor, TrainConfig
from deepspeech_app.storage.store import Store, folders_with, get_bytes, open_store
from deepspeech_app.training.history import read_records
from deepspeech_app.training.reports import Record

_NO_EFFECT = {key for key, _, role in iter_settings(TrainConfig()) if role is Role.FREE}


@dataclass(frozen=True)
class RunSummary:
    """What a run's small files say about it."""

    name: str
    status: str
    steps: int | None = None
    monitor: Monitor | None = None
    score: float | None = None
    settings: Settings = field(default_factory=dict)
    cer: float | None = None  # of the model that has the score
    activity: Activity = field(default_factory=Activity)


def list_runs(address: str) -> list[RunSummary]:
    """The runs below a folder or an address, best first."""
    folders = folders_with(open_store(address), CONFIG)
    found = [_summarise(name, open_store(f"{address}/{name}")) for name in folders]
    return sorted(found, key=_sort_key)


def _sort_key(run: RunSummary) -> tuple[bool, str, float, str]:
    if run.score is None or run.monitor is None:
        return True, "", 0, run.name
    return False, run.monitor, run.monitor.sign * run.score, run.name


def _summarise(name: str, store: Store) -> RunSummary:
    try:
        settings = flatten_plain(yaml.safe_load(get_bytes(store, CONFIG)))
        monitor = Monitor(settings["training.monitor"])
        status, steps, best = _outcome(store, monitor)
        score = best.get(monitor)
        activity = read_activity(store)
        return RunSummary(name, status, steps, monitor, score, settings, best.get("cer"), activity)
    except (OSError, ValueError, LookupError, TypeError, AttributeError, yaml.YAMLError):
        return RunSummary(name, "unreadable")


def _outcome(store: Store, monitor: Monitor) -> tuple[str, int, Record]:
    """A run's status, its steps and its best scores. One without a result has only its history."""
    files = store.list()
    if RESULT in files:
        result = json.loads(get_bytes(store, RESULT))
        best = {name: result.get(f"best_{name}") for name in (monitor, "cer")}
        return result["status"], result["steps"], {} if result["status"] == "diverged" else best
    events = read_records(get_bytes(store, METRICS)) if METRICS in files else []
    valid = [each for each in events if each["event"] == "validation" and each[monitor] is not None]
    valid.sort(key=lambda each: (monitor.sign * each[monitor], each.get("cer", 0)))
    steps = events[-1]["step"] if events else 0
    return "unfinished", steps, valid[0] if valid else {}


def differing_keys(runs: list[RunSummary]) -> list[str]:
    """The settings that affect the weights, and differ among the runs that have them."""
    values: dict[str, list[Any]] = {}
    for run in runs:
        for key, value in run.settings.items():
            is_store_key = key.startswith("checkpointing.") and not key.endswith("continue_from")
            if key not in _NO_EFFECT and not is_store_key:
                values.setdefault(key, []).append(value)
    return [key for key, seen in values.items() if any(value != seen[0] for value in seen)]
