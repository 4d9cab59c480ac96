"""Weights & Biases. Its own variables choose the account, the project and the mode."""

import os
from dataclasses import dataclass
from pathlib import Path

import wandb

from deepspeech_app.storage.local import write_text
from deepspeech_app.tracking.dashboards.base import DEFAULT_PROJECT, Rows, TrackedRun


@dataclass
class WandbRun:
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
        self.tracked.finish(exit_code=int(status != "finished"))


def connect(run: TrackedRun) -> WandbRun:
    os.environ.setdefault("WANDB_INIT_TIMEOUT", "15")
    tracked = wandb.init(
        project=os.environ.get("WANDB_PROJECT", DEFAULT_PROJECT),
        dir=os.environ.get("WANDB_DIR", run.folder),
        id=run.id,
        name=run.name,
        config=run.settings,
        allow_val_change=True,
        resume="allow",
        settings=wandb.Settings(console="off"),
    )
    if not tracked.offline:
        return WandbRun(tracked, tracked.step, None)
    marker = Path(run.folder, f".wandb_next_step_{run.id}")
    return WandbRun(tracked, int(marker.read_text()) if marker.exists() else 0, marker)
