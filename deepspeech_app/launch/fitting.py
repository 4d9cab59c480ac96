"""Running the stages of training, and saving whichever way they end."""

import logging
from contextlib import ExitStack, closing
from typing import Any

from deepspeech_app.errors import DataOutageError, DivergedError, StoreError, UserError
from deepspeech_app.launch import failures, reporting
from deepspeech_app.launch.caching import fill_cache
from deepspeech_app.launch.context import Launch, Outcome
from deepspeech_app.launch.language_model import add_language_model, read_other_text
from deepspeech_app.tracking.trackers import open_trackers
from deepspeech_app.training.loop import fit
from deepspeech_app.training.run import Run
from deepspeech_app.training.saving import Checkpoints
from deepspeech_app.training.signals import Preempted

log = logging.getLogger(__name__)


def fit_and_save(launch: Launch, checkpoints: Checkpoints) -> Outcome:
    """Train, with the trackers open, until the run ends or is stopped."""
    run = launch.run
    with ExitStack() as stack:
        if launch.folder:
            for tracker in open_trackers(run, launch.folder, launch.in_sweep):
                run.trackers.append(stack.enter_context(closing(tracker)))
        try:
            result = _result_of_stages(launch, checkpoints)
        except Preempted as stop:
            return _outcome(launch, reporting.result_of(run, "preempted"), stop.number)
        for tracker in run.trackers:
            tracker.finish(result["status"])
    return _outcome(launch, result)


def _run_stages(run: Run, checkpoints: Checkpoints) -> None:
    """Each may be stopped, and does at the next launch only what is left."""
    other_text: list[str] = []
    run.ranks.from_main(lambda: other_text.extend(read_other_text(run.config.training)))
    if run.state.position.step == 0:
        checkpoints.save_before_step_1()
        fill_cache(run)
    fit(run, checkpoints)
    if not run.has_diverged:
        add_language_model(run, other_text)


def _result_of_stages(launch: Launch, checkpoints: Checkpoints) -> dict[str, Any]:
    run = launch.run
    try:
        with failures.out_of_memory_explained(run.config.data):
            _run_stages(run, checkpoints)
        result = reporting.result_of(run, "diverged" if run.has_diverged else "finished")
        checkpoints.finish(result)
        if run.has_diverged:
            result["reason"] = reporting.describe_divergence(run)
    except Preempted:
        checkpoints.finish(reporting.result_of(run, "preempted"))
        log.info("Saved at step %d. Repeat the command to resume.", run.state.position.step)
        raise
    except DivergedError as error:  # the weights are not finite, so there is nothing to save
        result = reporting.result_of(run, "diverged") | {"reason": str(error)}
        if launch.folder:
            launch.folder.put_result(result)
        if run.ranks.size > 1:
            raise  # only this rank knows
    except StoreError:
        raise
    except UserError as error:  # after a lost peer or lost audio, the steps so far are still good
        has_all_shards = not run.is_sharded or isinstance(error, DataOutageError)
        if run.state.position.step and has_all_shards:
            checkpoints.finish(None)
            if launch.folder:
                log.info("Saved at step %d.", run.state.position.step)
        raise
    return result


def _outcome(launch: Launch, result: dict[str, Any], signal: int = 0) -> Outcome:
    results = launch.run.state.results
    metrics = results.final_model.metrics if results.final_model else {}
    return Outcome(launch.address, result, metrics, results.history, signal)
