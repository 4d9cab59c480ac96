"""`train`."""

import logging
import os
import shlex
import shutil
import sys
from pathlib import Path

from deepspeech_app.cli.hydra_app import Job
from deepspeech_app.config.resolve import chosen_keys, resolve
from deepspeech_app.config.train import TrainConfig
from deepspeech_app.tracking.terminal import show_log


def run(config: TrainConfig, job: Job) -> float:
    typed = frozenset(key if "." in key else f"{key}.kind" for key in job.overrides)
    config = resolve(config, typed)
    show_log(level=logging.INFO if os.environ.get("RANK", "0") == "0" else logging.WARNING)

    # Only now, so that a mistake in the settings is refused without the wait for torch.
    from deepspeech_app.training.launch import Invocation, train

    result = train(config, Invocation(chosen_keys(config, typed), job.in_sweep, _program()))
    return float(result["best_wer"] or 0)


def _program() -> str:
    """What to type to run this very installation."""
    script = Path(sys.executable).with_name("deepspeech-app")
    if shutil.which(script.name) == str(script):
        return script.name
    path = script if script.exists() else Path(sys.executable)
    shown = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
    return shlex.quote(str(shown)) + ("" if script.exists() else " -m deepspeech_app")
