"""One launch of a run, from its settings to its result, however it ends."""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
import yaml

from deepspeech_app.callback import Callback
from deepspeech_app.checkpoint import names
from deepspeech_app.checkpoint.run_folder import (
    RunFolder,
    open_run_folder,
)
from deepspeech_app.checkpoint.store import put_text
from deepspeech_app.config.fields import to_plain
from deepspeech_app.config.identity import run_name
from deepspeech_app.config.train import TrainConfig
from deepspeech_app.errors import DivergedError, StoreError, UserError
from deepspeech_app.model.device import tune_cpu
from deepspeech_app.tracking.events import Tracker
from deepspeech_app.training import preemption, summary
from deepspeech_app.training.build import build_run
from deepspeech_app.training.loop import fit
from deepspeech_app.training.origin import Origin, adopt_settings, find_origin
from deepspeech_app.training.ranks import join_ranks
from deepspeech_app.training.run import Run
from deepspeech_app.training.saving import Checkpoints
from deepspeech_app.training.trackers import open_trackers

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Invocation:
    """How the run was asked for."""

    chosen: frozenset[str] = frozenset()  # the keys that were not left at their defaults
    in_sweep: bool = False
    program: str = "deepspeech-app"  # what to type to run this program
    callbacks: dict[str, Callback] = field(default_factory=dict)


def train(config: TrainConfig, invocation: Invocation) -> dict[str, Any]:
    """Train or resume, and return what result.json says. Raises Preempted on a signal."""
    tune_cpu(config.training.threads)
    ranks, name = join_ranks(config.training), run_name(config, invocation.chosen)
    ranks.stop_if_signalled()  # late in a sweep's previous job
    with ExitStack() as stack:
        folder: RunFolder | None = None

        def open_folder() -> Origin | None:
            nonlocal folder
            # Under torchrun, the last rank 0 has 30 s for its save, and may still be at it.
            wait = 30 if "TORCHELASTIC_RUN_ID" in os.environ else 0.5
            folder = stack.enter_context(
                open_run_folder(config.checkpointing, name, invocation.in_sweep, wait)
            )
            return find_origin(folder, config, invocation.chosen)

        origin = ranks.from_main(open_folder)
        adopted = adopt_settings(config, invocation.chosen, origin, ranks.size)
        ranks.stop_if_signalled()
        with _explaining_memory(adopted):
            run = build_run(adopted, origin, ranks, invocation.callbacks)
        is_saved = bool(origin and origin.is_own)
        if folder:
            _prepare_folder(run, folder, is_saved)
            summary.introduce(run, folder, origin)
        del origin  # a whole checkpoint's worth of memory

        stack.enter_context(preemption.deferred())
        checkpoints = stack.enter_context(closing(Checkpoints(run, folder, is_saved)))
        trackers = open_trackers(run, folder, name, invocation.in_sweep) if folder else iter([])
        result = _carry_out(run, folder, checkpoints, trackers)
        if folder and result["status"] == "finished":
            summary.conclude(run, folder, invocation.program)
        return result


def _carry_out(
    run: Run, folder: RunFolder | None, checkpoints: Checkpoints, trackers: Iterator[Tracker]
) -> dict[str, Any]:
    for callback in run.state.callbacks.values():
        callback.on_start(run.state)
    with ExitStack() as stack:
        run.trackers = [stack.enter_context(closing(tracker)) for tracker in trackers]
        result = _fit_and_save(run, folder, checkpoints)
    if result["status"] == "finished":
        for callback in run.state.callbacks.values():
            callback.on_end(run.state)
    return result


def _prepare_folder(run: Run, folder: RunFolder, is_resumed: bool) -> None:
    folder.claim()
    settings = yaml.safe_dump(to_plain(run.config), sort_keys=False, allow_unicode=True)
    put_text(folder.store, names.CONFIG, settings)
    if run.data.skipped and not is_resumed:  # a resumed run looks less closely, and knows less
        put_text(folder.store, names.SKIPPED, "\n".join([*run.data.skipped, ""]))
    if not (run.is_finished or run.has_diverged):
        folder.store.delete(names.RESULT)


def _fit_and_save(run: Run, folder: RunFolder | None, checkpoints: Checkpoints) -> dict[str, Any]:
    try:
        with _explaining_memory(run.config):
            fit(run, checkpoints)
        result = summary.result_of(run, "diverged" if run.has_diverged else "finished")
        checkpoints.finish(result)
        if run.has_diverged:
            result["reason"] = summary.diagnosis(run)
    except preemption.Preempted:
        checkpoints.finish(summary.result_of(run, "preempted"))
        log.info("Saved at step %d. Repeat the command to go on.", run.state.position.step)
        raise
    except DivergedError as error:  # the weights themselves, so there is nothing to save
        result = summary.result_of(run, "diverged") | {"reason": str(error)}
        if folder:
            folder.put_result(result)
        if run.ranks.size > 1:
            raise  # only this rank knows
    except StoreError:
        raise
    except UserError:  # a lost peer, or lost audio: the steps so far are still good
        if run.state.position.step:
            checkpoints.finish(None)
        raise
    return result


@contextmanager
def _explaining_memory(config: TrainConfig) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        ran_out = isinstance(error, torch.OutOfMemoryError | MemoryError)
        if not ran_out and "allocate memory" not in str(error):
            raise
        name = "batch_size" if config.data.batch_size else "batch_seconds"
        raise UserError(
            f"Out of memory. Lower data.{name} (now {getattr(config.data, name):g}), and raise "
            "training.micro_batches to keep the size of a step; or lower model.hidden_size. "
            "That makes a new run: checkpointing.continue_from keeps this one's checkpoints."
        ) from error
