"""Taking charge of a run: from here on, its folder says what has become of it."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import cache

import yaml

from deepspeech_app.checkpoint.activity import Heartbeat
from deepspeech_app.checkpoint.run_folder import CONFIG, RESULT, SKIPPED, RunFolder
from deepspeech_app.config.fields import to_plain
from deepspeech_app.launch import failures, reporting
from deepspeech_app.launch.context import Launch
from deepspeech_app.launch.held_out import write_held_out
from deepspeech_app.launch.timing import log_time_estimate
from deepspeech_app.training import signals
from deepspeech_app.training.environment import describe_change, describe_environment
from deepspeech_app.training.ranks import peer_errors
from deepspeech_app.training.run import Run
from deepspeech_app.training.run_files import RunFiles
from deepspeech_app.training.saving import Checkpoints

log = logging.getLogger(__name__)


@contextmanager
def supervised(launch: Launch, started: float) -> Iterator[Checkpoints]:
    """Claim the folder and announce the run. Inside the block, a signal waits for a save.

    `started` is the launch's start, by the monotonic clock.
    """
    run = launch.run
    with ExitStack() as stack:
        if folder := launch.folder:
            _prepare_folder(run, folder, launch.is_resume)
            stack.enter_context(failures.recorded(folder, run))
            reporting.log_start(launch, folder)
            if not run.is_finished:
                stack.enter_context(closing(Heartbeat(folder, started)))
        stack.enter_context(failures.out_of_memory_explained(run.config.data))
        _note_environment(run, launch.is_resume)
        # Rank 0 cannot run a sharded model alone.
        if folder and run.state.position.step == 0 and not run.is_sharded:
            log_time_estimate(run)
        stack.enter_context(peer_errors(among_other_work=True))  # FSDP's collectives

        stack.enter_context(signals.deferred())
        origins = {"recipes": launch.recipes, "command": launch.command.to_plain()}
        files = RunFiles(run, folder, origins, launch.is_resume) if folder else None
        checkpoints = stack.enter_context(closing(Checkpoints(run, files)))
        for callback in run.callbacks:
            callback.on_start(run.state)
        yield checkpoints


def _prepare_folder(run: Run, folder: RunFolder, is_resume: bool) -> None:
    folder.claim()
    if run.data.held_out:
        write_held_out(run.data.held_out, folder, is_resume)
    settings = yaml.safe_dump(to_plain(run.config), sort_keys=False, allow_unicode=True)
    folder.put_file(CONFIG, settings.encode())
    if run.data.skipped and not is_resume:  # a resumed run reads only headers, so it finds less
        folder.put_file(SKIPPED, "\n".join([*run.data.skipped, ""]).encode())
    if not (run.is_finished or run.has_diverged):
        folder.delete(RESULT)
    if not is_resume and (warning := folder.store.retention_warning()):
        _warn_once(warning)


@cache
def _warn_once(message: str) -> None:
    """A sweep's jobs share their bucket."""
    log.warning("%s", message)


def _note_environment(run: Run, is_resume: bool) -> None:
    now = describe_environment(run.ranks, run.is_sharded)
    if run.is_finished:
        return
    results = run.state.results
    change = describe_change(results.environment, now, run.state.position.step + 1)
    if change and is_resume:
        results.notes.append(change)
        if run.ranks.is_main:
            log.warning("%s", change)
    results.environment = now
