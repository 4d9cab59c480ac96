import os
import random
import shutil
import signal
import time
from functools import partial
from pathlib import Path

import pytest
import soundfile

from tests.support import faults, runs
from tests.support.loopback import wait_until
from tests.support.processes import Process, run

EVERY_STEP = "checkpointing.checkpoint_per_iteration=1"


def stop_at(step):
    return {"hooks": [partial(faults.signal_at, faults.STEP, step, signal.SIGTERM)], "code": 143}


@pytest.mark.parametrize(
    "settings",
    [(), ("optim=sgd", "model=unidirectional", "model.rnn_type=gru", "optim.learning_anneal=2")],
)
@pytest.mark.slow
def test_a_run_killed_at_random_moments_ends_bit_identical(tiny, uninterrupted, settings):
    rng, kills = random.Random(0), 0
    saves = "checkpointing.checkpoint_per_iteration=2"
    while True:
        process = Process(*tiny, *settings, saves, hooks=[partial(faults.slow_steps, 0.04)])
        wait_until(lambda process=process: "Device" in process.err or process.code is not None)
        time.sleep(rng.uniform(0, 0.4 + 0.05 * kills))
        process.send(signal.SIGKILL)
        if process.wait(None).code == 0:
            break
        assert process.code == -signal.SIGKILL
        kills += 1
    assert kills >= 3
    runs.assert_same_run("run", uninterrupted(*settings))


def test_a_stop_in_mid_epoch_repeats_and_skips_no_utterance(tiny):
    log, whole = (partial(faults.log_utterances, Path(name)) for name in ("seen", "whole"))
    run(*tiny, "checkpointing.save_folder=other", hooks=[whole])
    run(*tiny, hooks=[log, *stop_at(3)["hooks"]], code=143)
    run(*tiny, "data.num_workers=0", hooks=[log])
    seen = runs.read_lines("seen")
    assert [row[-1] for row in seen] == [row[-1] for row in runs.read_lines("whole")]
    for epoch in range(3):
        assert sorted(i for row in seen if row[1] == epoch for i in row[-1]) == list(range(24))


def test_the_compiled_lstm_on_two_threads_resumes_bit_identical(tiny, uninterrupted):
    settings = "model.hidden_size=64", "training.threads=2", "training.max_steps=6"
    run(*tiny, *settings, **stop_at(3))
    run(*tiny, *settings)
    runs.assert_same_run("run", uninterrupted(*settings))


def test_the_loss_scaler_goes_on_as_if_never_stopped(tiny, uninterrupted):
    run(*tiny, "training.precision=fp16", **stop_at(12))
    run(*tiny, "training.precision=fp16")
    assert runs.newest("run")["scaler"]["_growth_tracker"] > 0
    runs.assert_same_run("run", uninterrupted("training.precision=fp16"))


@pytest.mark.parametrize(
    ("point", "call"),
    [
        (faults.STEP, "last"),
        (faults.STEP, 15),
        (faults.VALIDATION_BATCH, 1),
        (faults.VALIDATION_BATCH, 6),
        (faults.MID_WRITE, 3),
        (faults.BEFORE_BEST_MODEL, 1),
        (faults.BEFORE_RESULT, 1),
    ],
)
def test_a_kill_at_an_awkward_point_changes_nothing(tiny, uninterrupted, point, call):
    call = runs.result(uninterrupted())["steps"] if call == "last" else call
    saves = "checkpointing.checkpoint_per_iteration=4"
    run(*tiny, saves, hooks=[partial(faults.signal_at, point, call)], code=-9)
    run(*tiny, saves)
    runs.assert_same_run("run", uninterrupted())
    assert not list(Path("run").glob(".*.partial"))


def test_keeping_one_checkpoint_and_dying_while_saving_leaves_the_previous(tiny):
    die = partial(faults.signal_at, faults.MID_WRITE, 3)
    run(*tiny, EVERY_STEP, "checkpointing.save_n_recent_models=1", hooks=[die], code=-9)
    assert len(runs.checkpoints("run")) == 1
    assert runs.newest("run")["position"]["step"] == 2


def test_checkpoints_are_timed_too(tiny):
    hooks = [partial(faults.slow_steps, 0.1), partial(faults.signal_at, faults.STEP, 8)]
    run(*tiny, "checkpointing.checkpoint_seconds=0.2", hooks=hooks, code=-9)
    assert runs.newest("run")["position"]["epoch"] == 0


def test_one_checkpoint_is_written_at_the_end_even_with_all_others_off(tiny):
    run(*tiny, "checkpointing.checkpoint=false", "checkpointing.best_val_model_name=best.pth")
    assert len(runs.checkpoints("run")) == 1
    assert Path("run/best.pth").exists()


@pytest.mark.parametrize("damage", [runs.flip_byte, lambda path: os.truncate(path, 5000)])
def test_a_damaged_checkpoint_falls_back_loudly(tiny, uninterrupted, damage):
    run(*tiny, **stop_at(15))
    damaged = runs.checkpoints("run")[-1]
    damage(damaged)
    assert f"{damaged.name} is damaged" in run(*tiny).err
    runs.assert_same_run("run", uninterrupted())


def test_if_all_checkpoints_are_damaged_the_run_stops(tiny, uninterrupted):
    shutil.copytree(uninterrupted(), "run")
    for path in runs.checkpoints("run"):
        runs.flip_byte(path)
    assert "All 3 checkpoints in run are damaged" in run(*tiny, code=1).err


def test_file_times_and_runs_in_subfolders_have_no_effect(tiny, uninterrupted):
    run(*tiny, EVERY_STEP, **stop_at(5))
    for age, path in enumerate(runs.checkpoints("run")):
        os.utime(path, (1e9 - age, 1e9 - age))
    shutil.copytree(uninterrupted(), "run/inner")
    assert "Resuming  step 5," in run(*tiny).err
    runs.assert_same_run("run", uninterrupted())
    runs.assert_same_run("run/inner", uninterrupted())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("text", "train.jsonl:3: its text or offset changed"),
        ("audio", "train.jsonl:3: its audio changed"),
        ("rows", "24 rows then, 23 now"),
    ],
)
def test_changed_data_is_noticed_and_explained(tiny, own_corpus, uninterrupted, change, message):
    shutil.copytree(uninterrupted(), "run")
    folder, data = own_corpus
    rows = runs.read_lines(folder / "train.jsonl")
    rows[2]["text"] += " one" * (change == "text")
    runs.write_lines(folder / "train.jsonl", rows[change == "rows" :])
    if change == "audio":
        samples, rate = soundfile.read(folder / "train2.wav")
        soundfile.write(folder / "train2.wav", samples / 2, rate)
    assert message in run(*tiny, *data, code=1).err


def test_the_same_data_in_another_place_resumes(tiny, own_corpus, uninterrupted):
    run(*tiny, **stop_at(5))
    assert "Resuming  step 5," in run(*tiny, *own_corpus[1]).err
    runs.assert_same_run("run", uninterrupted())


def test_more_epochs_go_on_at_the_longer_runs_rate(tiny, uninterrupted):
    shutil.copytree(uninterrupted(), "run")
    run(*tiny, "training.epochs=5")
    done, longer = runs.events(uninterrupted(), "step"), uninterrupted("training.epochs=5")
    steps = runs.events("run", "step")
    assert steps[: len(done)] == done
    rates = [
        [row["lr"] for row in rows[len(done) :]] for rows in (steps, runs.events(longer, "step"))
    ]
    assert rates[0] == rates[1] != []


def test_the_same_command_finds_its_folder_and_a_longer_one_is_told_of_it(tiny):
    command = [*tiny[:-1], "training.max_steps=2"]
    run(*command)
    [folder] = Path("runs").iterdir()
    before = runs.checkpoints(folder)
    assert "Resuming" in run(*command, "data.num_workers=0").err
    assert runs.checkpoints(folder) == before
    told = run(*command, "training.max_steps=3").err
    assert "training.max_steps: 2 there, 3 here" in told
    assert f"checkpointing.save_folder={folder}" in told


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("model.hidden_size=32", "other settings (model.hidden_size: 16 there, 32 here)"),
        ("checkpointing.load_auto_checkpoint=false", "would start again over it"),
    ],
)
def test_another_command_cannot_disturb_a_run(tiny, uninterrupted, override, message):
    shutil.copytree(uninterrupted(), "run")
    assert message in run(*tiny, override, code=1).err
    runs.assert_same_run("run", uninterrupted())


def test_continue_from_takes_the_network_and_yields_to_the_runs_own_checkpoint(tiny, uninterrupted):
    run(*tiny, "checkpointing.save_folder=first", **stop_at(12))
    command = [a for a in tiny if not a.startswith("model.")] + [
        "checkpointing.continue_from=first"
    ]
    assert "16 there, 32 here" in run(*command, "model.hidden_size=32", code=2).err
    run(*command, **stop_at(3))
    shutil.rmtree("first")
    assert "Resuming  step 15," in run(*command).err
    runs.assert_same_run("run", uninterrupted())


def test_a_second_launch_is_refused_and_a_killed_one_blocks_nothing(tiny, tmp_path):
    first = Process(*tiny, hooks=[partial(faults.hang_at, faults.STEP, 2, tmp_path / "hung")])
    wait_until((tmp_path / "hung").exists)
    assert "Another process is already training in run" in run(*tiny, code=1).err
    first.send(signal.SIGKILL)
    first.wait(-9)
    run(*tiny)


def test_a_full_disk_is_a_clear_error_and_older_checkpoints_are_intact(tiny, uninterrupted):
    done = run(*tiny, EVERY_STEP, hooks=[partial(faults.fill_disk_at, 4)], code=1)
    assert "Cannot write run/deepspeech_checkpoint_" in done.err
    assert "File too large" in done.err
    assert "Resuming" in run(*tiny).err
    runs.assert_same_run("run", uninterrupted())


def test_continue_from_needs_something_left_to_do_and_may_unfreeze(tiny):
    command = [*tiny, "optim=sgd", "training.max_steps=1"]
    run(*command, "training.freeze=[convs]", "checkpointing.save_folder=first")
    command.append("checkpointing.continue_from=first")
    assert "nothing is left to train" in run(*command, code=2).err
    assert "optimizer starts afresh" in run(*command, "training.max_steps=2").err


def test_other_noise_is_noticed(tiny, own_corpus, uninterrupted):
    shutil.copytree(uninterrupted(), "run")
    shutil.copy("own/train0.wav", "own/noise/hiss.wav")
    said = run(*tiny, "data.augmentation.noise_dir=own/noise", code=1).err
    assert "noise_dir changed since the checkpoint" in said


def test_a_damaged_checkpoint_does_not_count_among_those_kept(tiny):
    command = [*tiny, EVERY_STEP, "checkpointing.save_n_recent_models=2"]
    run(*command, **stop_at(3))
    good, damaged = runs.checkpoints("run")
    runs.flip_byte(damaged)
    run(*command, **stop_at(1))
    assert good in runs.checkpoints("run")
