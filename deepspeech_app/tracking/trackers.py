"""Opening the trackers that a run's settings ask for."""

import re
from collections.abc import Iterator
from functools import partial
from itertools import compress
from pathlib import Path

from deepspeech_app.checkpoint.run_folder import CURVES, METRICS, RunFolder
from deepspeech_app.config.fields import flatten
from deepspeech_app.config.train import TrainConfig
from deepspeech_app.tracking.curves import hyperparameters
from deepspeech_app.tracking.dashboards.base import TrackedRun
from deepspeech_app.tracking.dashboards.tracker import DashboardTracker
from deepspeech_app.tracking.metrics_file import MetricsFile
from deepspeech_app.tracking.plots import CurvesPlot
from deepspeech_app.tracking.profiler import StepProfiler
from deepspeech_app.tracking.progress import ProgressDisplay
from deepspeech_app.tracking.visdom import VisdomPlots
from deepspeech_app.training.reports import Tracker
from deepspeech_app.training.state import Run


def open_trackers(
    whole: TrainConfig, run: Run, folder: RunFolder, in_sweep: bool
) -> Iterator[Tracker]:
    config, settings = whole.visualization, flatten(whole)
    step, history, name = run.state.position.step, run.state.results.history, folder.name
    # Each job of a sweep needs a name of its own.
    parts = [re.sub(r"[^\w-]+", "-", config.id)] if config.id else []
    parts += [name] * in_sweep
    yield MetricsFile(folder.local / METRICS, history)
    yield CurvesPlot(history, partial(folder.put_file, CURVES))
    if config.tensorboard:
        from deepspeech_app.tracking.tensorboard import TensorBoard  # slow to import

        log_dir = Path(config.log_dir) if config.log_dir else folder.local / "tensorboard"
        run_id = str(folder.local.resolve()) if config.log_dir else ""  # runs may share a log_dir
        next_step = step + (not run.validation_is_due)
        model, sets, log_dir = run.state.model, run.data.validation, log_dir.joinpath(*parts)
        yield TensorBoard(log_dir, run_id, history, next_step, settings, model, sets)
    if config.visdom:
        yield VisdomPlots(config.visdom_server, "-".join(parts) or name, history)
    for kind in compress(("mlflow", "wandb"), (config.mlflow, config.wandb)):
        results, local = run.state.results, folder.local.resolve()
        results.tracking_id = results.tracking_id or folder.tracking_id()
        title = "-".join(parts) or folder.store.address.rstrip("/").rpartition("/")[2]
        places = str(local), str(local / METRICS)
        tracked = TrackedRun(results.tracking_id, title, *places, hyperparameters(settings))
        yield DashboardTracker(kind, tracked)
    if config.profile_steps:
        first, last = config.profile_steps
        yield StepProfiler(range(first, last + 1), step, folder.put_file)
    yield ProgressDisplay(int(run.training.epochs), run.training.max_steps)
