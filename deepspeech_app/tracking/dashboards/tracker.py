"""The trainer's side: it starts the forwarding process, and tells it when the launch ends."""

import json
import logging
import subprocess
import sys
import threading
from contextlib import suppress
from dataclasses import asdict
from importlib.util import find_spec

from deepspeech_app.errors import missing_extra
from deepspeech_app.tracking.dashboards.base import TrackedRun
from deepspeech_app.training.reports import Tracker

log = logging.getLogger(__name__)

_TITLES = {"mlflow": "MLflow", "wandb": "Weights & Biases"}
_FINISH_SECONDS = 60
_STOP_SECONDS = 2


class DashboardTracker(Tracker):
    def __init__(self, kind: str, run: TrackedRun) -> None:
        if not find_spec(kind):
            raise missing_extra(kind, f"visualization.{kind}=true")
        self._title = _TITLES[kind]
        self._status = "stopped"
        self._has_warned = False
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", f"{__package__}.forwarding", kind],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # Ctrl-C is for the trainer
        )
        self._tell(asdict(run))
        self._listener = threading.Thread(target=self._listen, name=kind, daemon=True)
        self._listener.start()

    def finish(self, status: str) -> None:
        self._status = status

    def close(self) -> None:
        self._tell(self._status)
        assert self._process.stdin
        with suppress(BrokenPipeError):
            self._process.stdin.close()
        if self._status == "stopped":
            # If it needs longer to close the tracked run, it does so without us, and then ends.
            self._listener.join(_STOP_SECONDS)
            return
        self._listener.join(_FINISH_SECONDS)
        is_late = self._listener.is_alive()
        if is_late:
            self._process.kill()
        self._listener.join()
        if self._process.returncode:
            self._warn("it did not answer in time" if is_late else "its client failed")

    def _tell(self, message: object) -> None:
        assert self._process.stdin
        with suppress(BrokenPipeError):  # `close` reports a process that has died
            self._process.stdin.write(f"{json.dumps(message)}\n".encode())
            self._process.stdin.flush()

    def _listen(self) -> None:
        assert self._process.stdout
        with self._process.stdout as problems:
            for line in problems:
                self._warn(json.loads(line))
        self._process.wait()

    def _warn(self, reason: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            log.warning(
                "%s is not getting this run's curves (%s). Training is not affected. They are "
                "sent once it works, or when the command is repeated.",
                *(self._title, reason),
            )
