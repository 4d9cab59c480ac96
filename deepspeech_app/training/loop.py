"""The training loop. It knows nothing of audio, ranks, or where checkpoints go."""

import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace

from deepspeech_app.data.loader import Step
from deepspeech_app.tracking.events import ValidationReport, to_line
from deepspeech_app.training.preemption import Preempted
from deepspeech_app.training.run import Run
from deepspeech_app.training.saving import Checkpoints
from deepspeech_app.training.step import train_step
from deepspeech_app.training.validation import validate, validate_average


def fit(run: Run, checkpoints: Checkpoints) -> None:
    """Train until the run finishes or diverges. The state is fit to save between any two lines."""
    with closing(run.loader.steps(run.state.position)) as steps:
        while not run.has_diverged:
            if _validation_is_due(run):  # first, as a stop may fall between it and its step
                _validate(run)
                checkpoints.save_after_validation()
            if run.is_finished:
                _try_average(run)
                return
            checkpoints.save_if_due()
            _take_step(run, steps)


def _validation_is_due(run: Run) -> bool:
    position, config = run.state.position, run.config.training
    by_epoch = config.validate_each_epoch and position.index == 0
    by_steps = config.validate_every > 0 and position.step % config.validate_every == 0
    is_new = position.step > run.state.results.validated_step
    return is_new and (by_epoch or by_steps or run.is_finished)


def _take_step(run: Run, steps: Iterator[Step]) -> None:
    start = time.perf_counter()
    step = next(steps)
    waited = time.perf_counter() - start
    report, signal = train_step(run, step)
    report = replace(report, seconds=time.perf_counter() - start, wait_seconds=waited)
    if report.step % run.config.visualization.log_every == 0 or report.step == 1 or report.skipped:
        run.state.results.history.append(to_line(report.record()))
    for tracker in run.trackers:
        tracker.step(report)
    for callback in run.state.callbacks.values():
        callback.on_step(run.state, report)
    if signal:
        raise Preempted(signal)


def _validate(run: Run) -> None:
    report = validate(run)
    _announce(run, report)
    for callback in run.state.callbacks.values():
        callback.on_validation(run.state, report)


def _try_average(run: Run) -> None:
    if report := validate_average(run):
        _announce(run, report)


def _announce(run: Run, report: ValidationReport) -> None:
    run.state.results.history.append(to_line(report.record()))
    for tracker in run.trackers:
        tracker.validation(report)
