"""The process that sends metrics.jsonl to a dashboard.

Its input is two lines of JSON: the run, and later the launch's status. Its output is a line of
JSON for each problem.
"""

import importlib
import json
import os
import signal
import sys
import textwrap
import threading
from concurrent.futures import Future, wait
from pathlib import Path
from typing import IO

from deepspeech_app.storage.locks import wait_for_lock
from deepspeech_app.tracking.curves import scalars
from deepspeech_app.tracking.dashboards.base import Dashboard, Rows, TrackedRun

_POLL_SECONDS = 2
_RETRY_SECONDS = 10
_ORPHAN_SECONDS = 20  # to finish in, once the trainer has been stopped or killed
_STOP_SIGNALS = ("SIGTERM", "SIGINT", "SIGUSR1", "SIGUSR2")  # Windows has only the first two


def read_rows(path: Path, first_step: int) -> Rows:
    rows: Rows = {}
    for line in reversed(path.read_bytes().split(b"\n")[:-1]):  # the last may be incomplete
        record = json.loads(line)
        if record["step"] < first_step:
            break
        rows.setdefault(record["step"], {}).update(scalars(record))
    return dict(reversed(rows.items()))


def forward(kind: str, run: TrackedRun, ending: Future[str], problems: IO[str]) -> None:
    connect = importlib.import_module(f"{__package__}.to_{kind}").connect
    dashboard: Dashboard | None = None
    next_step = 0
    failures = 0
    while True:
        status = ending.result() if ending.done() else None
        was_connected = dashboard is not None
        try:
            dashboard = dashboard or connect(run)
            rows = read_rows(Path(run.metrics_path), next_step)
            if rows and status in (None, "stopped"):
                rows.popitem()  # a validation may yet join the last step's row
            dashboard.send(rows)
            next_step = max(rows, default=next_step - 1) + 1
            failures = 0
            if status:
                dashboard.end(status)
        except Exception as error:  # the clients raise many kinds
            # The tracked run may have been deleted, or a signal has ended W&B's own process.
            dashboard = None
            next_step = 0
            if status and was_connected:
                continue
            failures += 1
            if failures > 1 or status:  # the jobs of a sweep may collide as they first connect
                print(json.dumps(textwrap.shorten(str(error), 200)), file=problems, flush=True)
        if status:
            return
        wait([ending], _RETRY_SECONDS if failures > 1 else _POLL_SECONDS)


def _await_status(ending: Future[str]) -> None:
    line = sys.stdin.readline()
    status = json.loads(line) if line else "stopped"
    ending.set_result(status)
    if status == "stopped":
        threading.Event().wait(_ORPHAN_SECONDS)
        os._exit(1)


def main(kind: str) -> None:
    # systemd and Slurm signal every process of a job. This one must stay to close the tracked run.
    for name in _STOP_SIGNALS:
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.SIG_IGN)
    problems = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # the clients print too
    run = TrackedRun(**json.loads(sys.stdin.readline()))
    ending = Future[str]()
    threading.Thread(target=_await_status, args=[ending], daemon=True).start()
    with Path(run.folder, f".{kind}_lock").open("a") as lock:
        wait_for_lock(lock.fileno())  # a killed launch's process may still be sending
        forward(kind, run, ending, problems)
    os._exit(0)  # a client that has failed would wait for its server again


if __name__ == "__main__":
    main(sys.argv[1])
