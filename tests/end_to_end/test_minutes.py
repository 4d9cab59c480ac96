"""The time estimate, and `training.minutes`. Sleeps stand for the work, so little is timed."""

import shutil
import time
from functools import partial

import pytest

from deepspeech_app.corpora import DEMO
from tests.support import faults, runs
from tests.support.faults import stop_at
from tests.support.processes import run, start_ranks


def slow_down_timing(seconds):
    faults.before("deepspeech_app.launch.timing:batch_losses", lambda *_: time.sleep(seconds))


def slow_down_encoding():
    faults.before(faults.ENCODE, lambda *_: time.sleep(0.5))


def without_length(command):
    return [word for word in command if not word.startswith("training.epochs")]


def test_the_time_estimate_ends_at_max_steps(tiny):
    hook = partial(slow_down_timing, 0.3)
    said = run(*without_length(tiny), "training.max_steps=2", hooks=[hook]).err
    assert "This should take about 1 min." in said  # all 50 epochs would take several


@pytest.mark.slow
def test_the_length_follows_the_first_launchs_pace_and_a_resume_keeps_it(tiny):
    command = [*without_length(tiny), "training.minutes=0.5"]
    hooks = [partial(slow_down_timing, 0.5), stop_at(faults.STEP, 2)]
    run(*command, hooks=hooks, code=143)
    settings = runs.newest("run")["settings"]
    steps = settings["training.max_steps"]
    assert 2 < steps < 30 / 0.5

    assert "did not type" not in run(*command).err  # at many times the pace
    assert runs.result("run")["steps"] == steps
    length = [f"training.max_steps={steps}", f"training.epochs={settings['training.epochs']}"]
    run(*without_length(tiny), *length, "checkpointing.save_folder=untimed")
    runs.assert_same_run("run", "untimed")


@pytest.mark.slow
def test_a_kill_before_the_first_step_and_other_ranks_keep_the_length(tiny):
    command = [*without_length(tiny), "training.minutes=0.5", "training.micro_batches=2"]
    hooks = {0: [partial(slow_down_timing, 0.4), stop_at(faults.STEP, 1)]}
    for rank in start_ranks(2, *command, "checkpointing.save_n_recent_models=5", hooks=hooks):
        rank.wait(143)
    first, *later = runs.checkpoints("run")
    assert first.name.endswith("step_0.pth")
    shutil.copytree("run", "whole")
    for path in later:
        path.unlink()
    run(*command)
    run(*command, "checkpointing.save_folder=whole")
    runs.assert_identical(runs.newest("run")["state_dict"], runs.newest("whole")["state_dict"])


@pytest.mark.slow
def test_an_encoder_that_does_not_fit_is_refused_at_the_start(pretrained):
    command = [*without_length(pretrained()), "training.minutes=0.25"]
    command.append(f"data.train_manifest={DEMO}/train.jsonl")  # far more than the clips it times
    said = run(*command, hooks=[slow_down_encoding], code=2).err
    assert "training.minutes=0.25" in said
    assert "to encode" in said
    assert "or more" in said
    assert not runs.checkpoints("run")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("training.minutes=5 training.epochs=3", "training.epochs has no effect"),
        ("training.minutes=0.001", "leaves no time to train"),
    ],
)
def test_a_time_that_cannot_be_kept_is_refused(tiny, settings, message):
    assert message in run(*without_length(tiny), *settings.split(), code=2).err
