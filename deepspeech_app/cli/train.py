"""`train`."""

import logging
import os
import shlex
import shutil
import sys
from pathlib import Path
from typing import Any

from hydra.errors import InstantiationException
from hydra.utils import instantiate

from deepspeech_app.callback import Callback
from deepspeech_app.cli.hydra_app import Job
from deepspeech_app.config.resolve import chosen_keys, resolve
from deepspeech_app.config.train import Monitor, TrainConfig
from deepspeech_app.errors import DivergedError, SettingError

log = logging.getLogger(__name__)

FAILED_SCORE = 1e6  # finite, since sweepers refuse infinity, and worse than any real score


def run(config: TrainConfig, job: Job) -> float:
    """Returns the best validation score, for sweepers."""
    typed = frozenset(key if "." in key else f"{key}.kind" for key in job.overrides)
    config = resolve(config, typed)
    callbacks = _instantiate_callbacks(config.callbacks)

    # Only now, so that a mistake in the settings is refused without the wait for torch.
    from deepspeech_app.training.launch import Invocation, train

    invocation = Invocation(chosen_keys(config, typed), job.in_sweep, _program(), callbacks)
    result = train(config, invocation)
    score = result[f"best_{result['monitor']}"]
    if result["status"] == "diverged":
        if not job.in_sweep:
            raise DivergedError(result["reason"])
        log.warning("%s", result["reason"])
    has_failed = result["status"] == "diverged" or score is None
    return Monitor(result["monitor"]).sign * FAILED_SCORE if has_failed else float(score)


def _instantiate_callbacks(entries: dict[str, Any]) -> dict[str, Callback]:
    """Lowest priority first; equals in the order given."""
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


def _program() -> str:
    """What to type to run this very installation."""
    script = Path(sys.executable).with_name("deepspeech-app")
    if shutil.which(script.name) == str(script):
        return script.name
    path = script if script.exists() else Path(sys.executable)
    shown = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
    return shlex.quote(str(shown)) + ("" if script.exists() else " -m deepspeech_app")
