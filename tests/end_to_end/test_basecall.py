import json
import re
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from deepspeech_app.data.chunks import open_chunks
from deepspeech_app.errors import UserError
from tests.support import faults, runs
from tests.support.processes import run

TRAIN = ["train", "+experiment=basecall", "data.train_manifest=chunks", "model.hidden_size=16"]
TRAIN += ["model.conv_channels=[4,8,8,8,8,8,8,8,16]", "optim.learning_rate=0.03"]


def simulate(folder, count=200, signal_type=np.float16, base_type=np.uint8):
    """Each base has its own level, for 12 samples."""
    rng = np.random.default_rng(count)
    bases = np.cumsum(rng.integers(1, 4, (count, 10)), axis=1) % 4 + 1
    signals = np.repeat(bases - 2.5, 12, axis=1) + rng.normal(0, 0.1, (count, 120))
    Path(folder).mkdir(parents=True)
    np.save(f"{folder}/chunks.npy", signals.astype(signal_type))
    np.save(f"{folder}/references.npy", np.pad(bases, [(0, 0), (0, 3)]).astype(base_type))
    np.save(f"{folder}/reference_lengths.npy", np.full(count, 10, base_type))
    return bases


def test_a_basecaller_learns_survives_a_kill_and_writes_fasta():
    simulate("chunks")
    bases = simulate("chunks/validation", 9)
    command = [*TRAIN, "training.epochs=8"]
    run(*command, "checkpointing.save_folder=whole")
    command.append("checkpointing.save_folder=run")
    run(*command, hooks=[partial(faults.signal_at, faults.STEP, 50)], code=-9)
    assert "Resuming" in run(*command).err
    runs.assert_same_run("run", "whole")
    best = runs.result("run")["best_accuracy"]
    assert best == max(row["accuracy"] for row in runs.events("run", "validation")) > 90

    printed = run(
        "evaluate", "model.model_path=run", "test_manifest=chunks/validation", "format=json"
    )
    assert json.loads(printed.out)["accuracy"] == best
    fasta = run("transcribe", "model.model_path=run", "audio_path=chunks/validation").out.split()
    assert fasta[0] == ">chunks/validation/chunks.npy[0]"
    assert len(set(fasta[1::2]) & {"".join(" ACGT"[base] for base in row) for row in bases}) > 4


def test_three_percent_are_held_out_and_changed_arrays_are_noticed():
    simulate("chunks")
    command = [*TRAIN, "training.max_steps=1"]
    assert re.search(r"194 clips.*, 6 clips", run(*command).err)
    np.save("chunks/chunks.npy", np.load("chunks/chunks.npy") * 2)
    assert "changed since the checkpoint" in run(*command, code=1).err


@pytest.mark.parametrize("types", [(np.float64, np.int64), (np.int16, np.float32), (">f4", ">u2")])
def test_any_number_types_are_read(types):
    bases = simulate("chunks", 3, *types)
    chunks = open_chunks(Path("chunks"), 4000)
    assert chunks.text(1) == "".join(" ACGT"[base] for base in bases[1])
    assert chunks.signal(1).dtype == np.float32


@pytest.mark.parametrize(
    ("name", "array", "message"),
    [
        ("references", None, "references.npy does not exist"),
        ("chunks", np.zeros((2, 9)), "chunks.npy has 2 rows, references.npy 3"),
        ("chunks", np.zeros(3), "needs 2 dimensions"),
        ("chunks", np.array([{}] * 3), "not a .npy file of numbers"),
        ("references", np.full((3, 10), 5), r"references.npy\[0\] must be 10 numbers from 1 to 4"),
        ("reference_lengths", np.array([10, 99, 10]), r"reference_lengths.npy\[1\] is 99"),
        ("reference_lengths", np.array([10, 10, 9]), r"references.npy\[2\] must be 9 numbers"),
    ],
)
def test_missing_or_mismatched_arrays_are_named(name, array, message):
    simulate("chunks", 3)
    Path(f"chunks/{name}.npy").unlink()
    if array is not None:
        np.save(f"chunks/{name}.npy", array)
    with pytest.raises(UserError, match=message):
        open_chunks(Path("chunks"), 4000)


def test_references_that_need_more_frames_than_the_network_gives_are_refused():
    simulate("chunks", 20)
    strides = "model.conv_strides=[[1,5],[1,3]" + ",[1,1]" * 7 + "]"
    assert "needs 10 frames, not 1 to 8" in run(*TRAIN, strides, code=1).err
