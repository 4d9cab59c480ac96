"""What a release wrote and promised must hold in all later code."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import deepspeech_app
from deepspeech_app.checkpoint.format import FORMAT_VERSION
from tests.release import observe
from tests.release.observe import FIXTURES
from tests.support import runs
from tests.support.processes import run

RELEASES = {
    path.parent.name: json.loads(path.read_text()) for path in FIXTURES.glob("*/recorded.json")
}
# What to type for the defaults that have changed since a release.
OLD_DEFAULTS = {
    "version_1": [
        "optim=adam",
        "model.dropout=0.2",
        "model.normalization=utterance",
        *(f"data.augmentation.{name}_prob=0" for name in ("pad", "join", "telephone")),
    ],
    "version_2": [],
}


def cases(part):
    return sorted((version, name) for version, found in RELEASES.items() for name in found[part])


def assert_close(actual, expected):
    """The tolerance allows for another processor's rounding."""
    for name, values in expected.items():
        np.testing.assert_allclose(actual[name], values, rtol=1e-3, atol=1e-4, err_msg=name)


def assert_nothing_is_lost(actual, part):
    for recorded in RELEASES.values():
        for name, expected in recorded[part].items():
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


def test_the_demos_folder_was_recorded():
    assert RELEASES["version_1"]["folder_names"][""] == "demo-66194e5d"


@pytest.mark.parametrize(("version", "command"), cases("folder_names"))
def test_a_command_finds_the_folder_that_a_release_gave_it(version, command):
    folder = Path("runs", RELEASES[version]["folder_names"][command])
    folder.mkdir(parents=True)
    if marker := RELEASES[version].get("markers", {}).get(command):
        (folder / marker).write_text(folder.name)
    # A damaged checkpoint ends the launch as soon as it is found, with no need for the data.
    (folder / "deepspeech_checkpoint_00000001_step_1.pth").write_text("damaged")
    assert f"checkpoints in {folder} are damaged" in run("train", *command.split(), code=1).err


@pytest.mark.parametrize("version", sorted(RELEASES))
def test_the_plan_of_an_epoch_is_unchanged(version):
    assert observe.plans() == RELEASES[version]["plans"]


@pytest.mark.parametrize(("version", "name"), cases("runs"))
def test_a_new_run_has_the_recorded_losses(version, name):
    recorded = RELEASES[version]["runs"][name]
    typed = {word.partition("=")[0] for word in recorded["command"].split()}
    typed |= {"model.normalization"} if name == "streaming" else set()  # its default is the same
    before = [word for word in OLD_DEFAULTS[version] if word.partition("=")[0] not in typed]
    if (version, name) == ("version_1", "everything"):
        before.append("optim.learning_rate=0.003")  # Muon's was lower
    run("train", *before, *recorded["command"].split(), "checkpointing.save_folder=run")
    assert_close(observe.trajectory("run"), recorded["trajectory"])


@pytest.mark.parametrize(("version", "name"), cases("runs"))
def test_the_same_command_finishes_a_run_that_a_release_stopped_half_way(version, name):
    recorded = RELEASES[version]["runs"][name]
    [folder] = Path(shutil.copytree(FIXTURES / version / name, "runs")).iterdir()
    stopped_at = runs.result(folder)["steps"]
    assert f"Resuming  step {stopped_at}," in run("train", *recorded["command"].split()).err
    assert list(Path("runs").iterdir()) == [folder]
    assert runs.result(folder)["status"] == "finished"
    assert_close(observe.trajectory(folder), recorded["trajectory"])


def test_released_config_keys_and_their_choices_remain():
    assert_nothing_is_lost(observe.config_keys(), "config_keys")


def test_released_python_names_keep_their_parameters_in_order():
    actual = observe.python_names(observe.barely_trained_model())
    for recorded in RELEASES.values():
        for name, parameters in recorded["python_names"].items():
            assert actual[name][: len(parameters)] == parameters, name


def test_released_json_keys_remain_with_their_types():
    assert_nothing_is_lost(observe.json_outputs(observe.barely_trained_model()), "json_outputs")


def test_released_server_replies_remain():
    assert_nothing_is_lost(observe.server_replies(observe.barely_trained_model()), "server_replies")
