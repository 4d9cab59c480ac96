"""The process that sends a run's curves to a dashboard.

It reads lines of JSON: the run, each row of scalars as it comes, and last the launch's status. It
writes a line of JSON for each problem.
"""

import importlib
import json
import os
import signal
import sys
import textwrap
import threading
from concurrent.futures import Future, wait
from contextlib import suppress
from pathlib import Path
from typing import IO

from deepspeech_app.storage.locks import wait_for_lock
from deepspeech_app.tracking.dashboards.base import Dashboard, Rows, TrackedRun

_POLL_SECONDS = 2
_RETRY_SECONDS = 10
_ORPHAN_SECONDS = 20  # to finish in, once the trainer has been stopped or killed
_STOP_SIGNALS = ("SIGTERM", "SIGINT", "SIGUSR1", "SIGUSR2")  # Windows has only the first two


def _forward(kind: str, run: TrackedRun, rows: Rows, ending: Future[str], errors: IO[str]) -> None:
    """Send `rows`, which grow meanwhile, until the launch ends. After a failure, start again."""
    connect = importlib.import_module(f"{__package__}.to_{kind}").connect
    dashboard: Dashboard | None = None
    next_step = 0
    failures = 0
    while True:
        status = ending.result() if ending.done() else None
        was_connected = dashboard is not None
        try:
            dashboard = dashboard or connect(run)
            new = {step: row for step, row in rows.copy().items() if step >= next_step}
            if new and status in (None, "stopped"):
                new.popitem()  # a validation may yet join the last step's row
            dashboard.send(new)
            if new:
                next_step = max(new) + 1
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
                print(json.dumps(textwrap.shorten(str(error), 200)), file=errors, flush=True)
        if status:
            return
        wait([ending], _RETRY_SECONDS if failures > 1 else _POLL_SECONDS)


def _read_input(rows: Rows, ending: Future[str]) -> None:
    status = "stopped"
    with suppress(json.JSONDecodeError):  # the input ends early if the trainer is killed
        for message in map(json.loads, sys.stdin):
            if isinstance(message, str):
                status = message
                break
            step, values = message
            rows[step] = rows.get(step, {}) | values
    ending.set_result(status)
    if status == "stopped":
        threading.Event().wait(_ORPHAN_SECONDS)
        os._exit(1)


def _main(kind: str) -> None:
    # systemd and Slurm signal every process of a job. This one must stay to close the tracked run.
    for name in _STOP_SIGNALS:
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.SIG_IGN)
    errors = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # the clients print too
    run = TrackedRun(**json.loads(sys.stdin.readline()))
    rows: Rows = {}
    ending = Future[str]()
    threading.Thread(target=_read_input, args=[rows, ending], daemon=True).start()
    with Path(run.folder, f".{kind}_lock").open("a") as lock:
        wait_for_lock(lock.fileno())  # a killed launch's process may still be sending
        _forward(kind, run, rows, ending, errors)
    os._exit(0)  # a client that has failed would wait for its server again


if __name__ == "__main__":
    _main(sys.argv[1])
