"""The trainer's side: it starts the forwarding process, and tells it what happens."""

import json
import logging
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from importlib.util import find_spec
from queue import SimpleQueue
from typing import IO

from deepspeech_app.errors import missing_extra
from deepspeech_app.tracking.curves import hyperparameters, scalars
from deepspeech_app.tracking.dashboards.base import TrackedRun
from deepspeech_app.tracking.run_info import RunInfo
from deepspeech_app.training.reports import Tracker

log = logging.getLogger(__name__)

_FINISH_SECONDS = 60
_STOP_SECONDS = 2


class DashboardTracker(Tracker):
    """Sends the settings and the curves. `kind` names a library, its extra and its `to_` module."""

    def __init__(self, kind: str, title: str, run: RunInfo) -> None:
        if not find_spec(kind):
            raise missing_extra(kind, f"visualization.{kind}=true")
        self._title = title
        self._status = "stopped"
        self._has_warned = False
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", f"{__package__}.forwarding", kind],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
            start_new_session=True,  # Ctrl-C is for the trainer
        )
        # A thread does the writing, because a full pipe would hold up a step.
        self._outbox = SimpleQueue[object]()
        threading.Thread(target=self._write, args=[self._process.stdin], daemon=True).start()
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

        name = "-".join(run.name_parts) or run.folder.store.address.rstrip("/").rpartition("/")[2]
        folder = str(run.folder.local.resolve())
        tracked = TrackedRun(str(run.tracking_id), name, folder, hyperparameters(run.config))
        self._outbox.put(asdict(tracked))
        for line in run.history:
            self.history([line])

    def history(self, lines: Sequence[str]) -> None:
        record = json.loads(lines[-1])
        self._outbox.put([record["step"], scalars(record)])

    def finish(self, status: str) -> None:
        self._status = status

    def close(self) -> None:
        self._outbox.put(self._status)
        self._outbox.put(None)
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

    def _write(self, pipe: IO[str]) -> None:
        with suppress(OSError), pipe:  # `close` reports a process that has died
            for message in iter(self._outbox.get, None):
                print(json.dumps(message), file=pipe, flush=True)

    def _listen(self) -> None:
        assert self._process.stdout
        with self._process.stdout as errors:
            for line in errors:
                self._warn(json.loads(line))
        self._process.wait()

    def _warn(self, reason: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            log.warning(
                "%s is not getting this run's curves (%s). Training is not affected. They are "
                "sent once it works, or when the command is repeated.",
                self._title,
                reason,
            )
