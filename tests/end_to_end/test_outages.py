"""Data that was readable and is not now. Nothing may change the model in silence."""

import signal
from functools import partial
from pathlib import Path

import pytest

from tests.support import faults, runs
from tests.support.loopback import wait_until
from tests.support.processes import Process, run, start_ranks

STOP = partial(faults.signal_at, faults.STEP, 22, signal.SIGTERM)


@pytest.fixture
def folder(own_corpus):
    return own_corpus[0]


@pytest.fixture
def command(tiny, own_corpus, folder):
    return [*tiny, *own_corpus[1], f"data.augmentation.noise_dir={folder}/noise"]


@pytest.mark.parametrize(
    ("point", "call", "part", "workers"),
    [
        (faults.STEP, 3, "", 0),
        (faults.STEP, 3, "", 2),
        (faults.STEP, 3, "noise", 2),
        (faults.VALIDATION_BATCH, 1, "", 0),
    ],
)
def test_an_outage_is_waited_out(command, folder, uninterrupted, point, call, part, workers):
    hide = partial(faults.hide_until_missed_at, point, call, folder / part)
    said = run(*command, f"data.num_workers={workers}", hooks=[hide]).err
    assert "Waiting up to 600 s" in said
    assert "The data is back" in said
    runs.assert_same_run("run", uninterrupted())


@pytest.mark.parametrize("part", ["", "train3.wav", "noise"])
def test_a_resumed_run_waits_at_its_start(command, folder, uninterrupted, part):
    run(*command, hooks=[STOP], code=143)
    hidden = (folder / part).rename("hidden")
    process = Process(*command)
    wait_until(lambda: "Waiting up to" in process.err or process.code is not None)
    hidden.rename(folder / part)
    process.wait()
    runs.assert_same_run("run", uninterrupted())


@pytest.mark.slow
def test_all_ranks_wait_for_one(command, folder, uninterrupted):
    hide = partial(faults.hide_at, faults.STEP, 3, folder, 3)
    ranks = start_ranks(2, *command, "training.micro_batches=2", hooks={1: [hide]})
    assert ["The data is back" in rank.wait().err for rank in ranks] == [True, False]
    runs.assert_same_run("run", uninterrupted("training.micro_batches=2"))


def test_a_long_outage_saves_names_the_file_and_costs_nothing(command, folder, uninterrupted):
    audio = (path := folder / "train3.wav").read_bytes()
    lose = partial(faults.remove_at, 8, path)
    said = run(*command, "data.outage_seconds=0.2", hooks=[lose], code=1).err
    assert "train3.wav does not exist. It did not come back in data.outage_seconds=0.2" in said
    assert runs.newest("run")["position"]["step"] == runs.events("run")[-1]["step"] >= 8
    assert f"Saved at step {runs.events('run')[-1]['step']}." in said
    assert "train3.wav" in run(*command, "data.outage_seconds=0.2", code=1).err
    path.write_bytes(audio)
    run(*command)
    runs.assert_same_run("run", uninterrupted())


def test_a_signal_ends_the_wait_with_a_save(command, folder):
    process = Process(*command, hooks=[partial(faults.remove_at, 2, *folder.glob("val*.wav"))])
    wait_until(lambda: "Waiting up to" in process.err)
    process.send(signal.SIGTERM)
    assert "Saved at step 10" in process.wait(143).err


def test_skipping_goes_on_and_the_result_says_so(command, folder):
    command.append("data.skip_unreadable=true")
    lose = partial(faults.remove_at, 2, folder / "train3.wav")
    assert "train3.wav does not exist" in run(*command, hooks=[lose, STOP], code=143).err
    said = run(*command).err
    assert "train3.wav does not exist, though it was fine before" in said
    assert "may differ from an undisturbed run's" in said
    [note] = runs.result("run")["notes"]
    assert "train.jsonl:4" in note


def test_skipping_has_a_limit_and_shows_only_the_first_few(command, folder):
    lose = partial(faults.remove_at, 2, *folder.glob("train*.wav"))
    more = ["data.skip_unreadable=true", "data.max_bad_share=0.5"]
    said = run(*command, *more, hooks=[lose], code=1).err
    assert said.count("Training goes on without it") == 6
    assert "and 7 more like this one" in said
    assert "Bring them back" in said
    assert runs.newest("run")["position"]["step"] >= 2


def test_a_resumed_run_keeps_its_threads_and_notes_a_change(tiny):
    run(*tiny, "training.threads=2", "training.max_steps=2")
    assert "threads: 2" in run(*tiny, "training.max_steps=4").err
    assert runs.result("run")["notes"] == []
    said = run(*tiny, "training.threads=1", "training.max_steps=6").err
    [note] = runs.result("run")["notes"]
    assert "From step 5 on" in note
    assert "threads: 2 then, 1 now" in note
    assert said.count(note) == 1


@pytest.mark.slow
def test_a_long_history_moves_to_files_and_no_line_is_lost(tiny, uninterrupted):
    limits = {"MAX_LINES": 12, "_KEPT_LINES": 3}
    hooks = [
        partial(faults.set_attribute, f"deepspeech_app.training.history:{name}", value)
        for name, value in limits.items()
    ]
    run(*tiny, hooks=[*hooks, partial(faults.signal_at, faults.STEP, 18)], code=-9)
    run(*tiny, hooks=hooks)
    assert runs.newest("run")["results"]["history"].count("\n") <= 14
    paths = Path("run").glob("metrics*.jsonl")
    found = {(r["event"], r["step"], r["loss"]) for path in paths for r in runs.read_lines(path)}
    assert found == {(r["event"], r["step"], r["loss"]) for r in runs.events(uninterrupted())}
