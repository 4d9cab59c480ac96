"""One launch of a run, from its settings to its result."""

import logging
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch
import yaml

from deepspeech_app.callback import Callback
from deepspeech_app.checkpoint.activity import Heartbeat
from deepspeech_app.checkpoint.contents import Contents, describe_model
from deepspeech_app.checkpoint.run_folder import CONFIG, RESULT, SKIPPED, RunFolder, open_run_folder
from deepspeech_app.config.data import DataConfig
from deepspeech_app.config.fields import flatten, to_plain
from deepspeech_app.config.identity import run_names
from deepspeech_app.config.resolve import Request
from deepspeech_app.config.train import TrainConfig
from deepspeech_app.errors import DataOutageError, DivergedError, StoreError, UserError
from deepspeech_app.launch import failures, reporting
from deepspeech_app.launch.advice import use_mended_rows
from deepspeech_app.launch.command_line import CommandLine, spelled_out
from deepspeech_app.launch.held_out import write_held_out
from deepspeech_app.models.processor import tune_cpu
from deepspeech_app.storage import files, store
from deepspeech_app.tracking.trackers import open_trackers
from deepspeech_app.training import environment, signals, starting_point
from deepspeech_app.training.build import build_run
from deepspeech_app.training.loop import fit
from deepspeech_app.training.preparation import fill_cache, log_time_estimate
from deepspeech_app.training.ranks import join_ranks, peer_errors
from deepspeech_app.training.saving import Checkpoints
from deepspeech_app.training.state import Run

log = logging.getLogger(__name__)

_READ_DEADLINE_SECONDS = 2


@dataclass(frozen=True)
class Outcome:
    address: str  # of the run's folder
    result: dict[str, Any]  # the contents of result.json
    metrics: dict[str, float]  # of the best model
    history: list[str]
    signal: int = 0  # that stopped it

    @classmethod
    def of(cls, run: Run, address: str, result: dict[str, Any], signal: int = 0) -> "Outcome":
        best = run.state.results.final_model
        return cls(address, result, best.metrics if best else {}, run.state.results.history, signal)


def train(
    request: Request, callbacks: dict[str, Callback], in_sweep: bool, command: CommandLine
) -> Outcome:
    """Train or resume. A signal during start-up, with nothing to save, raises Preempted."""
    started = time.monotonic()
    tune_cpu(None)
    environment.choose_threads(request.config.training.threads, {})
    _configure_storage(request.config)
    ranks = join_ranks(request.config.training)
    ranks.stop_if_signalled()  # a signal may have come at the end of a sweep's previous job
    with ExitStack() as stack:
        folder: RunFolder | None = None

        def open_folder() -> starting_point.StartingPoint | None:
            nonlocal folder
            # Under torchrun, the previous rank 0 has 30 s to save, and may still hold the lock.
            wait = 30 if "TORCHELASTIC_RUN_ID" in os.environ else 0.5
            where = request.config.checkpointing
            folder = stack.enter_context(open_run_folder(where, run_names(request), in_sweep, wait))
            return starting_point.find_starting_point(folder, request)

        start = ranks.from_main(open_folder)
        address = ranks.from_main(lambda: folder.store.address if folder else "")
        config = starting_point.launch_config(request, start)
        ranks.stop_if_signalled()
        if start and start.is_resume:
            before = start.contents["results"].get("environment", {})
            environment.choose_threads(config.training.threads, before)
        with failures.recorded_while_resuming(folder, start), _explain_out_of_memory(config.data):
            run, config = build_run(config, start, ranks, callbacks)
        is_saved, recipes = bool(start and start.is_resume), {*request.recipes}
        if start and start.is_resume:
            recipes.update(start.contents["recipes"] or [])
            if stored := start.contents.get("command"):
                command = command.after(stored)
            elif "data.train_manifest" not in request.chosen:
                command = command.after(spelled_out(config).to_plain())
        if folder:
            _prepare_folder(run, config, folder, is_saved)
            stack.enter_context(failures.recorded(folder, run))
            reporting.log_start(run, config, folder, start)
            if run.data.mended and not run.is_finished:  # a finished run says it last
                log.warning("%s:\n  %s", *use_mended_rows(run, folder, command))
            if not run.is_finished:
                stack.enter_context(closing(Heartbeat(folder, started)))
        stack.enter_context(_explain_out_of_memory(config.data))
        _note_environment(run, is_saved)
        del start  # frees a whole checkpoint
        # Rank 0 cannot run a sharded model alone.
        if folder and not run.state.position.step and not run.is_sharded:
            log_time_estimate(run)
        stack.enter_context(peer_errors(among_other_work=True))  # FSDP's collectives

        stack.enter_context(signals.deferred())
        info = checkpoint_info(run, config, sorted(recipes), command)
        checkpoints = Checkpoints(run, config.checkpointing, folder, info, is_saved)
        stack.enter_context(closing(checkpoints))
        for callback in run.state.callbacks.values():
            callback.on_start(run.state)
        with ExitStack() as open_ones:
            if folder:
                trackers = open_trackers(config, run, folder, in_sweep)
                run.trackers = [open_ones.enter_context(closing(tracker)) for tracker in trackers]
            try:
                result = _fit_and_save(run, folder, checkpoints)
            except signals.Preempted as stop:
                return Outcome.of(run, address, reporting.result_of(run, "preempted"), stop.number)
            for tracker in run.trackers:
                tracker.finish(result["status"])
        if result["status"] == "finished":
            for callback in run.state.callbacks.values():
                callback.on_end(run.state)
            if folder:
                reporting.log_end(run, config, folder, command)
        return Outcome.of(run, address, result)


def _configure_storage(config: TrainConfig) -> None:
    store.DEFAULT_OPTIONS.clear()
    if bucket := config.checkpointing.bucket:
        store.DEFAULT_OPTIONS[bucket.address.partition(":")[0]] = bucket.options
    # A read gives up soon, so that the wait for data can name the file and keep its own time.
    deadline = {} if config.data.skip_unreadable else {"deadline": _READ_DEADLINE_SECONDS}
    files.configure(config.data.cache_dir, config.data.cache_gb, **deadline)


def _note_environment(run: Run, is_resumed: bool) -> None:
    results, now = run.state.results, environment.describe_environment(run.ranks, run.is_sharded)
    if run.is_finished:
        return
    change = environment.describe_change(results.environment, now, run.state.position.step + 1)
    if change and is_resumed:
        results.notes.append(change)
        if run.ranks.is_main:
            log.warning("%s", change)
    results.environment = now


def checkpoint_info(
    run: Run, config: TrainConfig, recipes: list[str], command: CommandLine
) -> tuple[Contents, Contents]:
    """The parts of a checkpoint that never change: the model's description, and the run's."""
    clip_seconds = float(np.percentile(run.data.train.durations, 99))
    model = describe_model(run.state.model, run.data.alphabet, config.data.task, clip_seconds)
    return model, {
        "settings": flatten(config),
        "recipes": recipes,
        "command": command.to_plain(),
        "data": run.data.fingerprints,
        "heard": run.data.heard,
    }


def _prepare_folder(run: Run, config: TrainConfig, folder: RunFolder, is_resumed: bool) -> None:
    folder.claim()
    if run.data.held_out:
        write_held_out(run.data.held_out, folder, is_resumed)
    settings = yaml.safe_dump(to_plain(config), sort_keys=False, allow_unicode=True)
    folder.put_file(CONFIG, settings.encode())
    if run.data.skipped and not is_resumed:  # a resumed run reads only headers, so it finds less
        folder.put_file(SKIPPED, "\n".join([*run.data.skipped, ""]).encode())
    if not (run.is_finished or run.has_diverged):
        folder.delete(RESULT)
    if not is_resumed and (warning := folder.store.retention_warning()):
        _warn_once(warning)


@cache
def _warn_once(message: str) -> None:
    log.warning("%s", message)


def _fit_and_save(run: Run, folder: RunFolder | None, checkpoints: Checkpoints) -> dict[str, Any]:
    try:
        with _explain_out_of_memory(run.loader.config):
            if not run.state.position.step:
                fill_cache(run)
            fit(run, checkpoints)
        result = reporting.result_of(run, "diverged" if run.has_diverged else "finished")
        checkpoints.finish(result)
        if run.has_diverged:
            result["reason"] = reporting.describe_divergence(run)
    except signals.Preempted:
        checkpoints.finish(reporting.result_of(run, "preempted"))
        log.info("Saved at step %d. Repeat the command to resume.", run.state.position.step)
        raise
    except DivergedError as error:  # the weights are not finite, so there is nothing to save
        result = reporting.result_of(run, "diverged") | {"reason": str(error)}
        if folder:
            folder.put_result(result)
        if run.ranks.size > 1:
            raise  # only this rank knows
    except StoreError:
        raise
    except UserError as error:  # after a lost peer or lost audio, the steps so far are still good
        has_all_shards = not run.is_sharded or isinstance(error, DataOutageError)
        if run.state.position.step and has_all_shards:
            checkpoints.finish(None)
            if folder:
                log.info("Saved at step %d.", run.state.position.step)
        raise
    return result


@contextmanager
def _explain_out_of_memory(config: DataConfig) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        ran_out = isinstance(error, torch.OutOfMemoryError | MemoryError)
        if not ran_out and "allocate memory" not in str(error):
            raise
        name = "batch_size" if config.batch_size else "batch_seconds"
        raise UserError(
            f"Out of memory. Lower data.{name} (now {getattr(config, name):g}), and raise "
            "training.micro_batches to keep the size of a step; or lower model.hidden_size. "
            "That makes a new run: checkpointing.continue_from keeps this one's checkpoints."
        ) from error
