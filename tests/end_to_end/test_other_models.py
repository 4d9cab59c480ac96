"""The loop, the checkpoints and the recogniser work for a model that is not DeepSpeech."""

import json
import signal
from functools import partial

import pytest

from tests.support import faults, runs, toy_model
from tests.support.processes import run, start_ranks

TOY = [toy_model.register]


@pytest.fixture
def toy(tiny):
    others = [word for word in tiny if not word.startswith("model.")]
    return [*others, "model=toy", "training.ema_decay=0.9", "training.keep_best=2"]


@pytest.mark.parametrize(
    "settings", [[], ["model.batch_norm=false"], ["model.scale=0.5", "optim=muon"]]
)
def test_it_learns_keeps_an_average_and_resumes_bit_identically(toy, settings):
    run(*toy, *settings, "checkpointing.save_folder=whole", hooks=TOY)
    first, *_, last = runs.events("whole", "validation")
    assert last["loss"] < first["loss"]
    kill = partial(faults.signal_at, faults.STEP, 14)
    run(*toy, *settings, "checkpointing.checkpoint_per_iteration=3", hooks=[*TOY, kill], code=-9)
    assert "Resuming" in run(*toy, *settings, hooks=TOY).err
    runs.assert_same_run("run", "whole")
    ours, whole = runs.newest("run"), runs.newest("whole")
    runs.assert_identical(ours["moving_average"], whole["moving_average"])
    assert not ours["moving_average"]["output.weight"].equal(ours["state_dict"]["output.weight"])
    assert {"conv.weight", "output.bias"} <= ours["optimizer"].keys()


def test_a_stock_batch_norm_ends_the_same_on_any_number_of_ranks(toy):
    command = [*toy, "training.micro_batches=3", "data.batch_seconds=2.5"]
    run(*command, "checkpointing.save_folder=whole", hooks=TOY)
    stop = partial(faults.signal_at, faults.STEP, 4, signal.SIGTERM)
    for rank in start_ranks(2, *command, hooks={0: TOY, 1: [*TOY, stop]}):
        rank.wait(143)
    run(*command, hooks=TOY)
    runs.assert_same_run("run", "whole")
    weights = runs.newest("run")["state_dict"]
    assert weights["norm.num_batches_tracked"] == runs.result("run")["steps"]
    assert (weights["norm.running_var"] != 1).all()


def test_a_skipped_step_leaves_a_stock_batch_norm_finite(toy):
    run(*toy, "training.max_steps=3", hooks=[*TOY, partial(faults.nan_at, 2)])
    weights = runs.newest("run")["state_dict"]
    assert weights["norm.running_mean"].isfinite().all()
    assert weights["norm.num_batches_tracked"] == 2


def test_a_parameter_group_has_its_own_rate(toy):
    command = [*toy, "optim=sgd", "training.max_steps=1"]
    for scale in (0, 1, 3):
        run(*command, f"model.scale={scale}", f"checkpointing.save_folder={scale}", hooks=TOY)
    still, once, thrice = (runs.newest(str(scale))["state_dict"] for scale in (0, 1, 3))
    moved = [(each["conv.weight"] - still["conv.weight"]).norm() for each in (once, thrice)]
    assert moved[1] / moved[0] == pytest.approx(3, rel=0.01)
    assert thrice["output.weight"].equal(still["output.weight"])


def test_an_objective_may_have_any_number_of_terms(toy):
    run(*toy, "training.max_steps=2", hooks=[*TOY, toy_model.add_two_loss_terms])
    row = runs.events("run", "step")[0]
    terms = [row[name] for name in ("ctc_loss", "entropy_loss", "blank_loss")]
    assert min(terms) > 0
    assert row["loss"] == pytest.approx(sum(terms))


def test_it_is_evaluated_and_its_own_frame_rate_screens_the_data(toy, own_corpus):
    folder, data = own_corpus
    rows = runs.read_lines(folder / "train.jsonl")
    # At the fastest speed, half a second is 22 of its frames, and 16 of DeepSpeech's.
    for row, letters in zip(rows[:2], (22, 23), strict=True):
        row |= {"offset": 0, "duration": 0.5, "text": ("no" * 12)[:letters]}
    runs.write_lines(folder / "train.jsonl", rows)
    done = run(*toy, *data, "training.max_steps=1", hooks=TOY)
    assert "too short for its 23-character" in done.err
    assert "Skipped (1 of" in done.err
    command = ["evaluate", "model.model_path=run", "test_manifest=own/val.jsonl", "format=json"]
    assert json.loads(run(*command, hooks=TOY).out)["utterances"] == 5
