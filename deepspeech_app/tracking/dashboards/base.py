"""What the forwarding process is told, and what it needs from a dashboard."""

from dataclasses import dataclass
from typing import Any, Protocol

DEFAULT_PROJECT = "deepspeech_app"

Rows = dict[int, dict[str, float]]  # the scalars of each step, in order


@dataclass(frozen=True)
class TrackedRun:
    """A run, as a dashboard knows it."""

    id: str  # the same at every launch, on any machine
    name: str
    folder: str  # on this machine
    settings: dict[str, Any]


class Dashboard(Protocol):
    """A connection to a tracked run. The `connect` of each `to_*` module makes one."""

    def send(self, rows: Rows) -> None:
        """Send the points that the dashboard does not have yet."""

    def end(self, status: str) -> None:
        """Close the tracked run as finished, diverged or stopped."""
