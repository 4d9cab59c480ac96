import json
import re
import uuid
from dataclasses import fields
from datetime import datetime
from functools import partial
from pathlib import Path

import numpy as np
import pod5
import pytest
from rapidfuzz.distance import Levenshtein

from deepspeech_app.checkpoint.format import write_checkpoint
from deepspeech_app.data.chunks import open_chunks
from deepspeech_app.data.nanopore_reads import read_signal, reads_in
from deepspeech_app.data.seeding import RandomStream, generator
from deepspeech_app.errors import UserError
from tests.support import faults, runs
from tests.support.processes import run

TRAIN = ["train", "+experiment=basecall", "data.train_manifest=chunks", "model.hidden_size=16"]
TRAIN += ["model.conv_channels=[4,8,8,8,8,8,8,8,16]", "optim.learning_rate=0.03"]


def simulate(folder, count=200, signal_type=np.float16, base_type=np.uint8):
    """Each base has its own level, for 12 samples. They are scaled as by their median deviation."""
    rng = np.random.default_rng(count)
    bases = np.cumsum(rng.integers(1, 4, (count, 10)), axis=1) % 4 + 1
    signals = np.repeat(bases - 2.5, 12, axis=1) / 1.4826 + rng.normal(0, 0.07, (count, 120))
    Path(folder).mkdir(parents=True)
    np.save(f"{folder}/chunks.npy", signals.astype(signal_type))
    np.save(f"{folder}/references.npy", np.pad(bases, [(0, 0), (0, 3)]).astype(base_type))
    np.save(f"{folder}/reference_lengths.npy", np.full(count, 10, base_type))
    return bases


def save_pod5(path, signal):
    plain = {"int": 0, "str": "x", "datetime": datetime(2020, 1, 1)}
    given = {
        f.name: plain.get(getattr(f.type, "__name__", f.type), {}) for f in fields(pod5.RunInfo)
    }
    read = pod5.Read(
        read_id=uuid.UUID(int=1),
        pore=pod5.Pore(1, 1, "x"),
        calibration=pod5.Calibration(10, 0.2),
        read_number=1,
        start_sample=0,
        median_before=0,
        end_reason=pod5.EndReason(pod5.EndReasonEnum.UNKNOWN, False),
        run_info=pod5.RunInfo(**given | {"sample_rate": 4000}),
        signal=signal.astype(np.int16),
    )
    with pod5.Writer(path) as writer:
        writer.add_read(read)


def test_a_read_is_normalised_by_its_median_piece_by_piece():
    raw = np.random.default_rng(0).normal(500, 80, 250_000).astype(np.int16)
    save_pod5("a.pod5", raw)
    [(clip, rate)] = reads_in("a.pod5")
    pieces, centred = list(read_signal(clip.path, clip.part)), raw - np.median(raw)
    assert (clip.duration * rate, rate, len(pieces) > 1) == (250_000, 4000, True)
    expected = centred / (1.4826 * np.median(np.abs(centred)))
    np.testing.assert_allclose(np.concatenate(pieces), expected, atol=1e-5)
    Path("cut.pod5").write_bytes(Path("a.pod5").read_bytes()[:9000])
    with pytest.raises(UserError, match=r"cut\.pod5 cannot be read as POD5"):
        list(reads_in("cut.pod5"))


def test_indices_choose_the_chunks_and_a_run_that_began_without_them_says_so():
    bases = simulate("chunks")
    command = [*TRAIN, "checkpointing.save_folder=old"]
    run(*command, "training.max_steps=1")
    np.save("chunks/indices.npy", np.arange(199, 99, -1))
    assert open_chunks(Path("chunks"), 4000).clip(0).text == "".join(" ACGT"[b] for b in bases[199])
    assert re.search(r"97 clips.*, 3 clips", run(*TRAIN, "training.max_steps=1").err)
    assert "without indices.npy, move that file away" in run(*command, code=1).err
    Path("chunks/indices.npy").unlink()
    assert "194 clips" in run(*command, "training.max_steps=2").err


def test_a_basecaller_of_format_version_2_keeps_the_split_that_it_drew():
    simulate("chunks")
    command = [*TRAIN, "checkpointing.save_folder=run"]
    run(*command, "training.max_steps=1")
    contents = runs.newest("run")
    del contents["data"]["sides"]
    with runs.checkpoints("run")[-1].open("w+b") as file:
        write_checkpoint(contents | {"format_version": 2}, file)
    run(*command, "training.max_steps=2")
    drawn = generator(0, RandomStream.HOLD_OUT).permutation(200)[:6]
    assert np.flatnonzero(runs.newest("run")["data"]["sides"]).tolist() == sorted(drawn)


@pytest.mark.slow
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

    # Each base as often as the others, so that the median lies between the levels.
    orders = np.array([[0, 1, 2, 3], [0, 2, 1, 3], [0, 3, 1, 2], [0, 1, 3, 2]])
    read = orders[np.random.default_rng(0).integers(0, 4, 250)].ravel()
    levels = np.repeat(read, 12) + np.random.default_rng(0).normal(0, 0.1, 12_000)
    save_pod5("a.pod5", 400 + 50 * levels)
    printed = run("transcribe", "model.model_path=run", "audio_path=a.pod5", "format=fastq").out
    name, called, plus, qualities = printed.split()
    assert (name, plus, len(qualities)) == (f"@{uuid.UUID(int=1)}", "+", len(called))
    assert Levenshtein.distance(called, "".join("ACGT"[base] for base in read)) < 100
    save_pod5("empty.pod5", np.zeros(0))
    printed = run("transcribe", "model.model_path=run", "audio_path=empty.pod5").out
    assert printed.split() == [f">{uuid.UUID(int=1)}"]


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
    assert chunks.clip(1).text == "".join(" ACGT"[base] for base in bases[1])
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
