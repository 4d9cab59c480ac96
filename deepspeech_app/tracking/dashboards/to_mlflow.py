"""MLflow. Its own variables choose the server and the experiment."""

import os
import re
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, unquote

import mlflow
from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag

from deepspeech_app.tracking.dashboards.base import DEFAULT_PROJECT, Dashboard, Rows, TrackedRun

_TAG = "deepspeech_run_id"
_STATUSES = {"finished": "FINISHED", "diverged": "FAILED", "stopped": "KILLED"}
_MAX_VALUE_LENGTH = 6000


@dataclass
class _MlflowRun:
    client: MlflowClient
    id: str
    last_steps: dict[str, int] | None = None  # of each metric on the server, if they are known

    def send(self, rows: Rows) -> None:
        last = self.last_steps or self._ask_for_last_steps()
        self.last_steps = None  # they stay unknown after a failure: the request may have arrived
        now = round(1000 * time.time())
        points = []
        for step, row in rows.items():
            for name, value in row.items():
                key = re.sub(r"[^\w/. -]", "_", name)  # a validation set's name is the user's
                if step > last.get(key, -1):
                    points.append(Metric(key, value, now, step))
                    last[key] = step
        if points:
            self.client.log_batch(self.id, points, synchronous=True)
        self.last_steps = last

    def _ask_for_last_steps(self) -> dict[str, int]:
        return {
            key: max(point.step for point in self.client.get_metric_history(self.id, key))
            for key in self.client.get_run(self.id).data.metrics
        }

    def end(self, status: str) -> None:
        self.client.set_terminated(self.id, _STATUSES[status])


def _create_local_store() -> None:
    """A kill while MLflow creates its tables would leave a file that can never be opened."""
    scheme, _, name = mlflow.get_tracking_uri().partition(":///")
    path = Path(unquote(name)).absolute()
    if scheme != "sqlite" or "?" in name or path.exists():
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".mlflow", dir=path.parent) as folder:
        MlflowClient(f"sqlite:///{quote(folder)}/new.db").search_experiments()
        with suppress(FileExistsError):  # another job was quicker
            os.link(Path(folder, "new.db"), path)


def connect(run: TrackedRun) -> Dashboard:
    """Find the tracked run by its tag, or create it, and bring its settings up to date."""
    # The client's own retries take minutes, and could send a point twice.
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "10")
    _create_local_store()
    client = MlflowClient()
    experiment = os.environ.get("MLFLOW_EXPERIMENT_ID")
    if not experiment:
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME", DEFAULT_PROJECT)
        known = client.get_experiment_by_name(name)
        experiment = known.experiment_id if known else client.create_experiment(name)
    found = client.search_runs([experiment], f"tags.{_TAG} = '{run.id}'")
    tracked = found[0] if found else client.create_run(experiment, None, {_TAG: run.id}, run.name)
    stored = tracked.data.params
    values = {key: str(value)[:_MAX_VALUE_LENGTH] for key, value in run.settings.items()}
    new = [Param(key, value) for key, value in values.items() if key not in stored]
    # A parameter cannot be changed, so a later value, such as more epochs, becomes a tag.
    changed = [
        RunTag(key, value) for key, value in values.items() if stored.get(key, value) != value
    ]
    client.log_batch(tracked.info.run_id, params=new, tags=changed, synchronous=True)
    client.update_run(tracked.info.run_id, "RUNNING")
    return _MlflowRun(client, tracked.info.run_id)
