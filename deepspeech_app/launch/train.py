"""One launch of a run, from its settings to its result."""

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from deepspeech_app.callback import Callback
from deepspeech_app.checkpoint.finding import open_run_folder
from deepspeech_app.checkpoint.run_folder import RunFolder
from deepspeech_app.config.identity import run_names
from deepspeech_app.config.request import Request
from deepspeech_app.launch import failures, process, reporting
from deepspeech_app.launch.command_line import CommandLine
from deepspeech_app.launch.context import Launch, Outcome, describe_launch
from deepspeech_app.launch.fitting import fit_and_save
from deepspeech_app.launch.rehearsal import shrink_batches_to_fit, wants_rehearsal
from deepspeech_app.launch.supervision import supervised
from deepspeech_app.launch.timing import size_to_minutes
from deepspeech_app.training.build import build_run
from deepspeech_app.training.ranks import Ranks
from deepspeech_app.training.settling import find_starting_point, settle_config


def train(
    request: Request, command: CommandLine, callbacks: dict[str, Callback], in_sweep: bool = False
) -> Outcome:
    """Train or resume. A signal during start-up, with nothing to save, raises Preempted."""
    started = time.monotonic()
    ranks = process.set_up(request.config)
    with _open_folder(request, ranks, in_sweep) as folder:
        start = ranks.from_main(lambda: find_starting_point(folder, request) if folder else None)
        config = settle_config(request, start)
        ranks = process.adapt_to(config, request.config, start, ranks)

        with failures.while_building(folder, config, start):
            run = build_run(config, start, ranks, callbacks)
            if wants_rehearsal(config, run):
                shrink_batches_to_fit(run)
            if config.training.minutes and not (start and start.is_resume):
                size_to_minutes(run, started)
        launch = describe_launch(run, folder, start, request, command, in_sweep)
        del start  # frees a whole checkpoint

        with supervised(launch, started) as checkpoints:
            outcome = fit_and_save(launch, checkpoints)
            if outcome.result["status"] == "finished":
                _report_end(launch)
    return outcome


@contextmanager
def _open_folder(request: Request, ranks: Ranks, in_sweep: bool) -> Iterator[RunFolder | None]:
    """Only rank 0 has the folder. If it cannot open it, every rank fails with its error."""
    # Under torchrun, the previous rank 0 has 30 s to save, and may still hold the lock.
    wait = 30 if "TORCHELASTIC_RUN_ID" in os.environ else 0.5
    opening = open_run_folder(request.config.checkpointing, run_names(request), in_sweep, wait)
    with ExitStack() as stack:
        opened: list[RunFolder] = []
        ranks.from_main(lambda: opened.append(stack.enter_context(opening)))
        yield opened[0] if opened else None


def _report_end(launch: Launch) -> None:
    for callback in launch.run.callbacks:
        callback.on_end(launch.run.state)
    if launch.folder:
        reporting.log_end(launch.run, launch.folder, launch.command)
