"""Record this checkout as a release: python -m tests.release.record

It writes the fixtures of the current format version, which all later code is tested against.
"""

import json
import os
import shutil
import signal
import tempfile
from functools import partial
from pathlib import Path

from deepspeech_app.checkpoint.format import FORMAT_VERSION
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
    shutil.copytree("runs", target / name, ignore=shutil.ignore_patterns(".lock", "*.png"))
    shutil.rmtree("runs")
    return {"command": command, "trajectory": observe.trajectory(name)}


def main():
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
