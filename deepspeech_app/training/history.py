"""A run's history: the lines of metrics.jsonl, which every checkpoint holds."""

import json
import math
import re
from typing import Any

from deepspeech_app.training.reports import Record

MAX_LINES = 20_000  # in a checkpoint: about 6 MB
_KEPT_LINES = 4000
_STEP = re.compile(r'"step": (\d+)')


def to_line(record: Record) -> str:
    """A record as one line of JSON."""
    return json.dumps(_finite(record)) + "\n"


def read_records(metrics_file: bytes) -> list[Record]:
    """The records in metrics.jsonl, without a line that is still being written."""
    return [json.loads(line) for line in metrics_file.split(b"\n")[:-1]]


def is_step_line(line: str) -> bool:
    """Whether a line is a step's. It is not parsed, since a history has thousands."""
    return line.startswith('{"event": "step"')


def _finite(value: Any) -> Any:
    """JSON has no NaN or infinity, so those become null."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value


def thin(history: list[str]) -> list[str]:
    """A sample of the step lines and one of the other lines, each spread evenly over the run."""
    steps = [int(match[1]) if (match := _STEP.search(line)) else 0 for line in history]
    is_step = [is_step_line(line) for line in history]
    keeps_all_others = is_step.count(False) <= _KEPT_LINES
    last_in_slot: dict[tuple[bool, int], int] = {}
    for number, step in enumerate(steps):
        slot = step * _KEPT_LINES // (steps[-1] + 1)
        if keeps_all_others and not is_step[number]:
            slot = number
        last_in_slot[is_step[number], slot] = number
    return [history[number] for number in sorted(last_in_slot.values())]
