"""What the forwarding process is told, and what it needs from a dashboard."""

from dataclasses import dataclass
from typing import Any, Protocol

DEFAULT_PROJECT = "deepspeech_app"

Rows = dict[int, dict[str, float]]  # the scalars of each step, in order


@dataclass(frozen=True)
class TrackedRun:
    id: str  # the same at every launch, on any machine
    name: str
    folder: str  # on this machine
    metrics_path: str
    settings: dict[str, Any]


class Dashboard(Protocol):
    """Building one connects to the tracked run, or creates it."""

    def send(self, rows: Rows) -> None:
        """Leave out the points that it has already."""

    def end(self, status: str) -> None:
        """`status` is finished, diverged or stopped."""
