"""Record this checkout as a release: python -m tests.release.record

It writes the fixtures of the current format version, which all later code is tested against, and
the defaults by which later code finds this release's run folders.
"""

import json
import os
import shutil
import signal
import tempfile
from functools import partial
from pathlib import Path

import yaml

from deepspeech_app.checkpoint.format import FORMAT_VERSION
from deepspeech_app.cli.parsing.commands import presets
from deepspeech_app.cli.parsing.hydra_app import compose_request
from deepspeech_app.config.fields import GROUPS, Role, flatten, iter_settings
from deepspeech_app.config.identity import RELEASED_DEFAULTS
from tests.release import observe
from tests.support import faults, runs
from tests.support.processes import run


def folder_name(command):
    """A run makes its folder before it looks for its data."""
    run("train", *command.split(), hooks=[partial(faults.signal_at, faults.START_UP, 1)], code=None)
    [folder] = Path("runs").iterdir()
    shutil.rmtree("runs")
    return folder.name


def stop_half_way(name, command, target):
    """Store the stopped run, and return the trajectory of one that was never stopped."""
    run("train", *command.split(), f"checkpointing.save_folder={name}")
    stop = partial(faults.signal_at, faults.STEP, runs.result(name)["steps"] // 2, signal.SIGTERM)
    run("train", *command.split(), "checkpointing.save_n_recent_models=1", hooks=[stop], code=143)
    shutil.copytree("runs", target / name, ignore=shutil.ignore_patterns(".*", "*.png"))
    shutil.rmtree("runs")
    return {"command": command, "trajectory": observe.trajectory(name)}


def record_defaults():
    def settings(*overrides):
        found = iter_settings(compose_request(list(overrides)).config)
        return {key: value for key, value, role in found if role is not Role.FREE}

    groups = ("model", "optim", "schedule")
    defaults = settings()
    shared = [key for key in defaults if not key.startswith(groups) or key.endswith(".kind")]
    tables = {"defaults": {key: defaults[key] for key in shared}}
    for group, kind in [(name, kind) for name in groups for kind in GROUPS[name]]:
        tables[f"{group}={kind}"] = {
            key: value
            for key, value in settings(f"{group}={kind}").items()
            if key.startswith(f"{group}.") or value != defaults[key]
        }
    for folder in ("experiment", "debug"):
        for name in presets()[folder]:
            needed = ["data.train_manifest=chunks"] * (name == "basecall")
            request = compose_request([f"+{folder}={name}", *needed])
            keys = (
                request.recipes[f"{folder}/{name}"] & settings(f"+{folder}={name}", *needed).keys()
            )
            tables[f"{folder}/{name}"] = {key: flatten(request.config)[key] for key in sorted(keys)}
    header = (
        f"# The defaults of format version {FORMAT_VERSION}, as released. Never edit this file.\n"
    )
    text = yaml.safe_dump(tables, sort_keys=False, default_flow_style=None, width=100)
    (RELEASED_DEFAULTS / f"{FORMAT_VERSION}.yaml").write_text(header + text)


def main():
    record_defaults()
    target = observe.FIXTURES / f"version_{FORMAT_VERSION}"
    model = observe.barely_trained_model()
    recorded = {
        "folder_names": {command: folder_name(command) for command in observe.NAMED_COMMANDS},
        "plans": observe.plans(),
        "runs": {name: stop_half_way(name, c, target) for name, c in observe.SMALL_RUNS.items()},
        "config_keys": observe.config_keys(),
        "python_names": observe.python_names(model),
        "json_outputs": observe.json_outputs(model),
        "server_replies": observe.server_replies(model),
    }
    lines = [f"{json.dumps(name)}: {json.dumps(value)}" for name, value in recorded.items()]
    (target / "recorded.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        main()
