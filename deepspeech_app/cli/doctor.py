"""The `doctor` command."""

import os
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from deepspeech_app.cli.parsing.hydra_app import Job
from deepspeech_app.cli.parsing.requests import training_request
from deepspeech_app.config.train import Precision, TrainConfig
from deepspeech_app.diagnosis import checks
from deepspeech_app.diagnosis.trials import StartError
from deepspeech_app.errors import SettingError, UserError
from deepspeech_app.terminal import printable
from deepspeech_app.training import signals


def run(config: TrainConfig, job: Job) -> None:
    """Print a line for each check. It fails if one that training depends on does."""
    if int(os.environ.get("WORLD_SIZE", "1")) > 1:
        raise SettingError("doctor tries one device. Run it without torchrun.")
    resolved = training_request(config, job.overrides, job.config_name).config
    for name, text in checks.describe_machine().items():
        _show(name, text)
    _show("Settings", " ".join(job.overrides) or "the defaults")
    device, precision, description = checks.find_device(resolved)
    _show("Device", description)
    with signals.deferred(), tempfile.TemporaryDirectory() as scratch:
        trials = checks.Trials(resolved, device, precision, Path(scratch))
        try:
            passed = _try_training(trials)
        except StartError as error:
            _show("Start", f"FAILED: {error}")
            passed = {"Start": False}
    passed["Store"] = _report("Store", partial(checks.try_store, config.checkpointing))
    if failed := [name for name in passed if not passed[name]]:
        raise UserError(f"These checks failed: {', '.join(failed)}.")
    _show("Verdict", f"this machine can train, in {trials.precision}")


def _try_training(trials: checks.Trials) -> dict[str, bool]:
    """The checks that training depends on, and whether each passed."""
    used = trials.precision
    passed = {used.name: _report(used, partial(trials.speed, used))}
    for other in (Precision.fp32, Precision.bf16, Precision.fp16):
        if other is not used:
            _report(other, partial(trials.speed, other), "not usable")
    passed["Resume"] = _report("Resume", trials.resume)
    return passed


def _report(name: str, check: Callable[[], str], on_failure: str = "FAILED") -> bool:
    try:
        _show(name, f"ok: {check()}")
    except StartError:
        raise
    except (UserError, OSError) as error:
        _show(name, f"{on_failure}: {error}")
        return False
    return True


def _show(name: str, text: str) -> None:
    """Print a line of the report, without the home folder, which often holds the user's name."""
    if signals.received():  # it has ended the trial too, so this would be no finding
        raise signals.Preempted(signals.received())
    text = text.replace(f"{Path.home()}{os.sep}", f"~{os.sep}").replace("\n", "\n" + 10 * " ")
    print(f"{name:<10}{printable(text)}", flush=True)
