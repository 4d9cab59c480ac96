import os
import shutil
import signal
from functools import partial

import pytest
import torch

from tests.support import faults, runs
from tests.support.processes import run, start_ranks

K3 = ("training.micro_batches=3", "data.batch_seconds=2.5")


def finish(ranks, code=0):
    return [rank.wait(code) for rank in ranks]


def stop(point, call):
    return [partial(faults.signal_at, point, call, signal.SIGTERM)]


@pytest.mark.parametrize(
    "settings",
    [
        K3,
        (*K3, "optim=muon"),
        ("training.micro_batches=5", "data.batch_seconds=1", "training.precision=fp16"),
    ],
)
def test_two_ranks_then_one_then_three_end_bit_identical(tiny, uninterrupted, settings):
    finish(start_ranks(2, *tiny, *settings, hooks={1: stop(faults.STEP, 4)}), 143)
    run(*tiny, *settings, hooks=stop(faults.STEP, 3), code=143)
    assert "Resuming  step 7," in finish(start_ranks(3, *tiny, *settings))[0].err
    runs.assert_same_run("run", uninterrupted(*settings))


def test_more_ranks_than_micro_batches(tiny, uninterrupted):
    finish(start_ranks(2, *tiny, "training.micro_batches=1"))
    runs.assert_same_run("run", uninterrupted())


def test_k_is_the_first_launchs_number_of_ranks(tiny, uninterrupted):
    finish(start_ranks(3, *tiny, K3[1], hooks={0: stop(faults.STEP, 2)}), 143)
    run(*tiny, K3[1])
    runs.assert_same_run("run", uninterrupted(*K3))


def test_a_plain_all_reduce_agrees_up_to_rounding(tiny, uninterrupted):
    finish(start_ranks(2, *tiny, *K3, "training.ordered_sum=false"))
    norms = [
        [row["grad_norm"] for row in runs.events(f, "step")] for f in ("run", uninterrupted(*K3))
    ]
    assert norms[0][:3] == pytest.approx(norms[1][:3], rel=1e-3)


@pytest.mark.parametrize("point", [faults.START_UP, faults.VALIDATION_BATCH])
def test_a_signal_on_one_rank_stops_all_in_any_phase(tiny, uninterrupted, point):
    finish(start_ranks(2, *tiny, *K3, hooks={1: stop(point, 1)}), 143)
    run(*tiny, *K3)
    runs.assert_same_run("run", uninterrupted(*K3))


def test_five_validation_clips_on_two_ranks_are_scored_once_each(tiny):
    hook = [partial(faults.log_validated, "scored")]
    finish(
        start_ranks(
            2, *tiny, "data.batch_seconds=1", "training.max_steps=1", hooks={0: hook, 1: hook}
        )
    )
    assert sorted(i for batch in runs.read_lines("scored") for i in batch) == [0, 1, 2, 3, 4]


def test_a_nan_on_one_rank_makes_all_skip_the_step(tiny):
    more = ["checkpointing.checkpoint_per_iteration=1", "training.max_steps=3"]
    finish(start_ranks(2, *tiny, *more, hooks={1: [partial(faults.nan_at, 2)]}))
    assert [row["skipped"] for row in runs.events("run", "step")] == [False, True, False]
    before, after, _ = (torch.load(path) for path in runs.checkpoints("run"))
    runs.assert_identical(after["state_dict"], before["state_dict"])


def test_when_a_peer_dies_rank_0_saves_without_it(tiny, uninterrupted):
    main, _ = start_ranks(2, *tiny, *K3, hooks={1: [partial(faults.signal_at, faults.STEP, 3)]})
    assert "Lost contact with another rank" in main.wait(1).err
    assert "Resuming  step 2," in run(*tiny, *K3).err
    runs.assert_same_run("run", uninterrupted(*K3))


@pytest.mark.slow
def test_a_hung_peer_times_out(tiny, tmp_path):
    hang = partial(faults.hang_at, faults.STEP, 3, tmp_path / "hung")
    main, _ = start_ranks(2, *tiny, "training.dist_timeout_seconds=6", hooks={1: [hang]})
    assert "Lost contact with another rank" in main.wait(1).err
    assert runs.newest("run")["position"]["step"] == 2


def test_a_refusal_on_rank_0_reaches_every_rank(tiny):
    run(*tiny, "training.max_steps=1")
    for rank in finish(start_ranks(2, *tiny, "training.seed=1"), 1):
        assert "holds a run with other settings" in rank.err


def test_ranks_that_find_different_data_stop(tiny, own_corpus):
    rows = runs.read_lines("own/train.jsonl")
    runs.write_lines("own/train.jsonl", rows[::-1])
    shutil.copytree(tiny[1].partition("=")[2].removesuffix("/train.jsonl"), "elsewhere/own")
    command = [*tiny, "data.train_manifest=own/train.jsonl"]
    for rank in finish(start_ranks(2, *command, hooks={1: [partial(os.chdir, "elsewhere")]}), 1):
        assert "Rank 1 finds other data than rank 0" in rank.err
