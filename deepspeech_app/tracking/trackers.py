"""Opening the trackers that a run's settings ask for."""

from collections.abc import Callable, Iterator
from functools import partial

from deepspeech_app.checkpoint.run_folder import RunFolder
from deepspeech_app.tracking.dashboards.tracker import DashboardTracker
from deepspeech_app.tracking.metrics_file import MetricsFile
from deepspeech_app.tracking.plots import CurvesPlot
from deepspeech_app.tracking.profiler import StepProfiler
from deepspeech_app.tracking.progress import ProgressDisplay
from deepspeech_app.tracking.run_info import RunInfo
from deepspeech_app.tracking.tensorboard import TensorBoard
from deepspeech_app.tracking.visdom import VisdomPlots
from deepspeech_app.training.reports import Tracker
from deepspeech_app.training.run import Run

# Each tracker, and the setting in `visualization` that opens it. With None, it is always open.
TRACKERS: dict[Callable[[RunInfo], Tracker], str | None] = {
    MetricsFile: None,
    CurvesPlot: None,
    TensorBoard: "tensorboard",
    VisdomPlots: "visdom",
    partial(DashboardTracker, "mlflow", "MLflow"): "mlflow",
    partial(DashboardTracker, "wandb", "Weights & Biases"): "wandb",
    StepProfiler: "profile_steps",
    ProgressDisplay: None,
}


def open_trackers(run: Run, folder: RunFolder, in_sweep: bool) -> Iterator[Tracker]:
    """Open the run's trackers one by one, so that the caller can close them if one fails."""
    config = run.config
    results = run.state.results
    if config.visualization.mlflow or config.visualization.wandb:
        results.tracking_id = results.tracking_id or folder.tracking_id()
    info = RunInfo(
        config=config,
        folder=folder,
        in_sweep=in_sweep,
        steps_done=run.state.position.step,
        validation_is_due=run.validation_is_due,
        history=tuple(results.history),
        tracking_id=results.tracking_id,
        model=run.state.model,
        validation_sets=run.data.validation,
    )
    for tracker, setting in TRACKERS.items():
        if setting is None or getattr(config.visualization, setting):
            yield tracker(info)
