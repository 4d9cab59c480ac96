"""The `train` command."""

import logging
import os
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from hydra.core.hydra_config import HydraConfig
from hydra.errors import InstantiationException
from hydra.utils import instantiate

from deepspeech_app.callback import Callback
from deepspeech_app.cli.parsing.hydra_app import Job
from deepspeech_app.cli.parsing.requests import training_request
from deepspeech_app.config.request import Request
from deepspeech_app.config.train import Monitor, TrainConfig
from deepspeech_app.errors import DivergedError, SettingError
from deepspeech_app.training.signals import Preempted

if TYPE_CHECKING:
    from deepspeech_app.launch.context import Outcome

log = logging.getLogger(__name__)

FAILED_SCORE = 1e6  # worse than any real score, but finite, because sweepers refuse infinity


def run(config: TrainConfig, job: Job) -> float:
    """Train, and give the best validation score, for sweepers."""
    request = training_request(config, job.overrides, job.config_name)
    sources = HydraConfig.get().runtime.config_sources
    flags = [f"--config-dir={each.path}" for each in sources if each.provider == "command-line"]
    outcome = launch(request, job.overrides, flags, job.in_sweep)
    if outcome.signal:
        raise Preempted(outcome.signal)
    result = outcome.result
    score = result[f"best_{result['monitor']}"]
    if result["status"] == "diverged":
        if not job.in_sweep:
            raise DivergedError(result["reason"])
        log.warning("%s", result["reason"])
    if result["status"] == "diverged" or score is None:
        return Monitor(result["monitor"]).sign * FAILED_SCORE
    return float(score)


def launch(
    request: Request, overrides: list[str], flags: Sequence[str] = (), in_sweep: bool = False
) -> "Outcome":
    """Train or resume. `overrides` and `flags` are for the commands that the run suggests."""
    callbacks = _instantiate_callbacks(request.config.callbacks)

    # Imported late, so that a bad setting is refused without waiting for torch.
    from deepspeech_app.launch.command_line import CommandLine, own_program
    from deepspeech_app.launch.train import train

    return train(request, CommandLine(own_program(), overrides, [*flags]), callbacks, in_sweep)


def _instantiate_callbacks(entries: dict[str, Any]) -> dict[str, Callback]:
    """In order of priority, lowest first. Ties keep the order given."""
    if entries and os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    callbacks = {}
    for name in sorted(entries, key=lambda name: entries[name].get("priority", 0)):
        arguments = {key: value for key, value in entries[name].items() if key != "priority"}
        try:
            callbacks[name] = instantiate(arguments, _convert_="all")
        except InstantiationException as error:
            raise SettingError(f"callbacks.{name}: {error.__cause__ or error}") from error
        if not isinstance(callbacks[name], Callback):
            raise SettingError(f"callbacks.{name} must be a subclass of deepspeech_app.Callback.")
    return callbacks
