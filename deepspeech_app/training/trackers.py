"""Opening the trackers that a run's settings ask for."""

import re
from collections.abc import Iterator
from pathlib import Path

from deepspeech_app.checkpoint.names import METRICS
from deepspeech_app.checkpoint.run_folder import RunFolder
from deepspeech_app.config.identity import flatten
from deepspeech_app.tracking.events import Tracker
from deepspeech_app.tracking.metrics_file import MetricsFile
from deepspeech_app.tracking.profiler import StepProfiler
from deepspeech_app.tracking.progress import ProgressDisplay
from deepspeech_app.tracking.visdom import VisdomPlots
from deepspeech_app.training.run import Run


def open_trackers(run: Run, folder: RunFolder, name: str, in_sweep: bool) -> Iterator[Tracker]:
    config, state = run.config.visualization, run.state
    history = state.results.history
    # Each job of a sweep needs a name of its own.
    parts = [re.sub(r"[^\w-]+", "-", config.id)] if config.id else []
    parts += [name] * in_sweep
    yield MetricsFile(folder.local / METRICS, history)
    if config.tensorboard:
        from deepspeech_app.tracking.tensorboard import TensorBoard  # slow to import

        log_dir = Path(config.log_dir) if config.log_dir else folder.local / "tensorboard"
        # Runs may share a log_dir. A run's own folder is its alone, wherever it is moved.
        owner = str(folder.local.resolve()) if config.log_dir else ""
        yield TensorBoard(
            log_dir.joinpath(*parts),
            owner,
            history,
            flatten(run.config),
            state.model,
            run.data.validation,
            config.log_params,
        )
    if config.visdom:
        yield VisdomPlots(config.visdom_server, "-".join(parts) or name, history)
    if config.profile_steps:
        first, last = config.profile_steps
        yield StepProfiler(range(first, last + 1), state.position.step, folder.put_bytes)
    yield ProgressDisplay(run.config.training.epochs)
