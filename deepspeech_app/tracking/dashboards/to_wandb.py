"""Weights & Biases. Its own variables choose the account, the project and the mode."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import wandb

from deepspeech_app.storage.local import write_text
from deepspeech_app.tracking.dashboards.base import DEFAULT_PROJECT, Dashboard, Rows, TrackedRun

_DELETED = "previously created and deleted"  # the service's words; it has no code for this


@dataclass
class _WandbRun:
    tracked: wandb.Run
    next_step: int
    marker: Path | None  # offline, no server can say how far the run has got

    def send(self, rows: Rows) -> None:
        for step in [step for step in rows if step >= self.next_step]:
            self.tracked.log(rows[step], step, commit=True)
            self.next_step = step + 1
        if self.marker and rows:
            write_text(self.marker, str(self.next_step))

    def end(self, status: str) -> None:
        self.tracked.summary["status"] = status
        self.tracked.finish(exit_code=0 if status == "finished" else 1)


def connect(run: TrackedRun) -> Dashboard:
    """Resume the tracked run, or begin it."""
    os.environ.setdefault("WANDB_INIT_TIMEOUT", "15")
    with suppress(ConnectionError):  # from an earlier connection, whose process has ended
        wandb.teardown(exit_code=1)
    tracked = _first_undeleted(run)
    if not tracked.offline:
        return _WandbRun(tracked, tracked.step, None)
    marker = Path(run.folder, f".wandb_next_step_{tracked.id}")
    return _WandbRun(tracked, _read_number(marker), marker)


def _first_undeleted(run: TrackedRun) -> wandb.Run:
    """Resume or begin the first of ID, ID-1, ID-2 and so on that has not been deleted.

    W&B never takes a deleted run's id again. Every machine comes to the same next one.
    """
    note = Path(run.folder, f".wandb_deleted_{run.id}")  # each refusal takes the whole timeout
    deleted = _read_number(note)
    while True:
        try:
            return _init(run, f"{run.id}-{deleted}" if deleted else run.id)
        except wandb.Error as error:
            if _DELETED not in str(error):
                raise
        deleted += 1
        write_text(note, str(deleted))


def _init(run: TrackedRun, tracked_id: str) -> wandb.Run:
    return wandb.init(
        project=os.environ.get("WANDB_PROJECT", DEFAULT_PROJECT),
        dir=os.environ.get("WANDB_DIR", run.folder),
        id=tracked_id,
        name=run.name,
        config=run.settings,
        allow_val_change=True,
        resume="allow",
        settings=wandb.Settings(console="off"),
    )


def _read_number(path: Path) -> int:
    return int(path.read_text()) if path.exists() else 0
