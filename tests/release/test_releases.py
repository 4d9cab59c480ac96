"""What a release wrote and promised must hold in all later code."""

import json
import shutil
from dataclasses import MISSING
from functools import reduce
from pathlib import Path

import numpy as np
import pytest
import torch

import deepspeech_app
from deepspeech_app.checkpoint.format import FORMAT_VERSION
from deepspeech_app.checkpoint.loading import load_checkpoint
from deepspeech_app.checkpoint.restoring import stored_alphabet
from deepspeech_app.config.fields import Role, from_flat, iter_settings
from deepspeech_app.config.text import Case
from deepspeech_app.config.train import TrainConfig
from deepspeech_app.text.rules import normalise_text
from tests.release import observe
from tests.release.observe import FIXTURES
from tests.support import faults, runs
from tests.support.processes import run

# What programs could see of the latest release.
RELEASED = json.loads((FIXTURES / "version_2/recorded.json").read_text())
STOPPED_RUNS = sorted(path.parent for path in FIXTURES.glob("*/*/command.txt"))


def assert_nothing_is_lost(actual, part):
    for name, expected in RELEASED[part].items():
        assert set(expected) <= set(actual[name]), name


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_each_format_version_gives_its_recorded_output_and_resumes(version):
    folder = FIXTURES / f"version_{version}"
    log_probs = deepspeech_app.load(folder).log_probs(observe.CLIP)
    np.testing.assert_allclose(log_probs, np.load(folder / "log_probs.npy"), atol=5e-3)
    Path("run").mkdir()
    shutil.copy(*runs.checkpoints(folder), "run")
    settings = (folder / "command.txt").read_text().split()
    done = run("train", *settings, "training.max_steps=3", "checkpointing.save_folder=run")
    assert "Resuming  step 2," in done.err
    assert runs.result("run")["steps"] == 3


@pytest.mark.parametrize("command", RELEASED["folders"])
def test_a_command_finds_the_folder_that_a_release_gave_it(command):
    name, marker = RELEASED["folders"][command]
    folder = Path("runs", name)
    folder.mkdir(parents=True)
    (folder / marker).write_text(name)
    # A damaged checkpoint ends the launch as soon as it is found, with no need for the data.
    (folder / "deepspeech_checkpoint_00000001_step_1.pth").write_text("damaged")
    assert f"checkpoints in {folder} are damaged" in run("train", *command.split(), code=1).err


@pytest.mark.parametrize("fixture", STOPPED_RUNS, ids=lambda path: "-".join(path.parts[-2:]))
def test_a_run_that_a_release_stopped_half_way_is_restored_whole_and_finishes(fixture):
    [folder] = Path(shutil.copytree(fixture, "runs")).glob("demo-*")
    stored = torch.load(runs.checkpoints(folder)[-1])
    command = (fixture / "command.txt").read_text().split()
    if stored["format_version"] == 1:  # it left nothing by which a command could find its folder
        command.append(f"checkpointing.save_folder={folder}")
    said = run("train", *command, hooks=[keep_first_state]).err
    assert f"Resuming  step {stored['position']['step']}," in said

    restored = torch.load("first_state.pt")
    for part in ("state_dict", "moving_average", "position"):
        runs.assert_identical(restored[part], stored[part])
    moments = restored["optimizer"]
    if stored["format_version"] == 1:  # it keyed them by each weight's place
        moments = dict(zip(sorted(stored["optimizer"]), moments.values(), strict=True))
    runs.assert_identical(moments, stored["optimizer"])
    assert list(Path("runs").glob("demo-*")) == [folder]
    assert runs.result(folder)["status"] == "finished"
    finished = runs.newest(folder)
    assert finished["results"]["history"].startswith(stored["results"]["history"])
    assert finished["settings"]["optim.kind"] == stored["settings"]["optim.kind"]


def test_a_run_that_holds_its_frozen_encoder_in_each_checkpoint_opens_and_goes_on():
    folder = FIXTURES / "version_2/frozen_encoder"
    [checkpoint] = runs.checkpoints(folder)
    log_probs = deepspeech_app.load(checkpoint).log_probs(observe.CLIP)
    np.testing.assert_allclose(log_probs, np.load(folder / "log_probs.npy"), atol=5e-3)
    Path("run").mkdir()
    shutil.copy(checkpoint, "run")
    assert "Resuming  step 1," in run("train", "checkpointing.save_folder=run").err
    stored = torch.load(checkpoint)["state_dict"]
    encoder = {name: x for name, x in stored.items() if name.startswith("encoder.")}
    assert encoder
    assert not encoder.keys() & runs.newest("run")["state_dict"].keys()
    final = runs.best("run")["state_dict"]
    runs.assert_identical({name: final[name] for name in encoder}, encoder)


def test_a_run_that_holds_its_frozen_encoder_apart_opens_and_goes_on():
    folder = shutil.copytree(FIXTURES / "version_3/frozen_encoder", Path("run"))
    [checkpoint] = runs.checkpoints(folder)
    log_probs = deepspeech_app.load(checkpoint).log_probs(observe.CLIP)
    np.testing.assert_allclose(log_probs, np.load(folder / "log_probs.npy"), atol=5e-3)
    assert "Resuming  step 1," in run("train", "checkpointing.save_folder=run").err
    assert runs.result("run")["status"] == "finished"


def keep_first_state():
    def keep(call, run, step):
        if call == 1:
            torch.save(run.state.snapshot(), "first_state.pt")

    faults.before(faults.STEP, keep)


@pytest.mark.parametrize("fixture", STOPPED_RUNS, ids=lambda path: "-".join(path.parts[-2:]))
def test_each_setting_that_a_stored_run_lacks_names_its_older_value(fixture):
    [folder] = fixture.glob("demo-*")
    stored = torch.load(runs.checkpoints(folder)[-1])["settings"]
    config = from_flat(TrainConfig, stored)
    for key, _, role in iter_settings(config):
        if key not in stored and role is not Role.FREE:
            *path, name = key.split(".")
            section = reduce(getattr, path, config)
            older = section.__dataclass_fields__[name].metadata["older"]
            assert older is not MISSING, f"Declare {key} with older=VALUE."


@pytest.mark.parametrize(("version", "lowered"), [(1, "i\u0307"), (2, "i")])
def test_a_stored_model_keeps_its_own_text_rules(version, lowered):
    [folder] = FIXTURES.glob(f"version_{version}/plain/demo-*")
    rules = stored_alphabet(load_checkpoint(str(folder))).config
    assert normalise_text("\u0130", rules, Case.lowercase) == lowered
    assert rules.edition == version - 1


def test_released_python_names_keep_their_parameters_in_order():
    actual = observe.python_names(observe.barely_trained_model())
    for name, parameters in RELEASED["python_names"].items():
        assert actual[name][: len(parameters)] == parameters, name


def test_released_json_keys_remain_with_their_types():
    assert_nothing_is_lost(observe.json_outputs(observe.barely_trained_model()), "json_outputs")


def test_released_server_replies_remain():
    assert_nothing_is_lost(observe.server_replies(observe.barely_trained_model()), "server_replies")
