"""The training loop. It knows nothing of audio, ranks, or where checkpoints go."""

import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace

from deepspeech_app.data.loader import Step
from deepspeech_app.training.reports import ValidationReport
from deepspeech_app.training.run import Run
from deepspeech_app.training.saving import Checkpoints
from deepspeech_app.training.signals import Preempted
from deepspeech_app.training.step import train_step
from deepspeech_app.training.validation import validate, validate_average


def fit(run: Run, checkpoints: Checkpoints) -> None:
    """Train until the weights are final or diverge. The state can be saved between any two lines.

    Raises Preempted when a signal asks the run to stop.
    """
    with closing(run.loader.steps(run.state.position)) as steps:
        while not run.has_diverged:
            if run.validation_is_due:  # first, in case a stop came just before it
                _validate(run)
                checkpoints.save_after_validation()
            if run.is_finished:
                if report := validate_average(run):
                    _record_validation(run, report)
                return
            checkpoints.bound_history()
            checkpoints.save_if_due()
            _take_step(run, steps)


def _take_step(run: Run, steps: Iterator[Step]) -> None:
    start = time.perf_counter()
    step = next(steps)
    waited = time.perf_counter() - start
    report, signal = train_step(run, step)
    report = replace(report, seconds=time.perf_counter() - start, wait_seconds=waited)
    if report.step % run.config.visualization.log_every == 0 or report.step == 1 or report.skipped:
        run.record(report.record())
    for tracker in run.trackers:
        tracker.step(report)
    for callback in run.callbacks:
        callback.on_step(run.state, report)
    if signal:
        raise Preempted(signal)


def _validate(run: Run) -> None:
    report = validate(run)
    _record_validation(run, report)
    for callback in run.callbacks:
        callback.on_validation(run.state, report)


def _record_validation(run: Run, report: ValidationReport) -> None:
    run.record(report.record())
    for tracker in run.trackers:
        tracker.validation(report)
