"""`train` and `prepare` split alike and steadily, and scores say what the model has heard."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from deepspeech_app.checkpoint.format import write_checkpoint
from deepspeech_app.cli.parsing.hydra_app import compose_request
from deepspeech_app.config.commands import Corpus, PrepareConfig
from deepspeech_app.corpora.prepare import prepare
from deepspeech_app.data.seeding import RandomStream, generator
from deepspeech_app.launch.command_line import spelled_out
from tests.data.test_peoples_manifests import save_parquet
from tests.data.test_training_data import load
from tests.support import processes, runs, tones
from tests.support.processes import run
from tests.support.runs import read_lines, write_lines


@pytest.fixture
def rows(corpus):
    """24 clips by 8 speakers, of which list.jsonl has the first 21."""
    found = [
        row | {"audio_filepath": str(corpus / row["audio_filepath"]), "speaker": f"s{number // 3}"}
        for number, row in enumerate(read_lines(corpus / "train.jsonl"))
    ]
    write_lines("list.jsonl", found[:21])
    return found


@pytest.fixture
def command(tiny):
    return [tiny[0], "data.train_manifest=list.jsonl", *tiny[3:], "training.max_steps=1"]


def prepared(source="list.jsonl", corpus="manifest", **keys):
    list(prepare(PrepareConfig(Corpus(corpus), source, "out", **keys)))
    return {split: column(f"out/{split}.jsonl") for split in ("train", "val", "test")}


def column(path, name="audio_filepath"):
    return {row[name] for row in read_lines(path)}


def test_a_run_holds_out_the_speakers_that_prepare_would_and_scores_voices_apart(rows, command):
    assert "of the validation speech is one voice" in run(*command).err
    assert column("run/val.jsonl") == prepared()["val"]
    [held] = column("run/val.jsonl", "speaker")
    assert len(read_lines("run/val.jsonl")) == 3

    write_lines("all.jsonl", rows)
    evaluate = ["evaluate", "model.model_path=run", "test_manifest=all.jsonl"]
    done = run(*evaluate, "format=json", "rows=rows.jsonl")
    assert "18 of 24 test rows are also in training" in done.err
    assert "6 of 8 test speakers are also in training" in done.err
    scores = json.loads(done.out)
    assert (scores["trained_rows"], scores["known_voices"]["utterances"]) == (18, 18)
    new = [row for row in read_lines("rows.jsonl") if row["speaker"] in (held, "s7")]
    errors = sum(row["cer"] * len(row["text"]) for row in new)
    expected = errors / sum(len(row["text"]) for row in new)
    assert scores["new_voices"]["cer"] == pytest.approx(expected, abs=0.01)
    assert (
        "in 6 utterances by 2 speakers"
        in run(*evaluate, "model.model_path=run/deepspeech_final.pth").out
    )


def test_check_counts_and_names_shared_rows_and_speakers(rows):
    shutil.copy(rows[0]["audio_filepath"], "copy.wav")
    part = rows[0] | {"audio_filepath": "copy.wav", "offset": 0.1, "duration": 0.5}
    write_lines("val.jsonl", [part, rows[22] | {"speaker": "S1 "}, rows[23]])
    said = run("check", "manifest=list.jsonl", "val_manifest=val.jsonl").out
    assert "1 of 3 validation rows are also in training" in said
    assert "2 of 3 validation speakers are also in training (S1, s0)" in said
    assert "val.jsonl:1: overlap with training, at list.jsonl:1" in said


@pytest.mark.parametrize("finetune", ["false", "true"])
def test_continuing_on_more_data_moves_no_row(rows, command, finetune):
    run(*command)
    write_lines("list.jsonl", rows[::-1])
    more = [f"training.finetune={finetune}", "training.seed=5", "training.max_steps=2"]
    run(*command, *more, "checkpointing.save_folder=next", "checkpointing.continue_from=run")
    new = {row["audio_filepath"] for row in rows[21:]}
    assert column("next/val.jsonl") - new == column("run/val.jsonl")


def test_a_run_of_format_version_2_keeps_the_split_that_it_drew(rows, command):
    run(*command)
    path, contents = runs.checkpoints("run")[-1], runs.newest("run")
    del contents["data"]["sides"], contents["heard"], contents["command"]
    contents["settings"]["data.held_out_share"] = 0.2
    with path.open("w+b") as file:
        write_checkpoint(contents | {"format_version": 2}, file)
    assert torch.load(path)["format_version"] == 2
    drawn = generator(0, RandomStream.HOLD_OUT).permutation(21)[:4]
    run(*command, "training.max_steps=2")
    assert column("run/val.jsonl") == {rows[row]["audio_filepath"] for row in drawn}


def test_the_settings_of_a_run_that_stored_no_command_are_spelled_out(command):
    config = compose_request([*command[1:-2], "+experiment=classic"]).config
    assert compose_request(spelled_out(config).overrides).config == replace(
        config,
        data=replace(config.data, num_workers="auto", batch_seconds="auto"),
        training=replace(config.training, epochs="auto"),
    )


def test_prepare_moves_no_row_in_its_target_until_the_seed_changes(rows, caplog):
    before = prepared()
    write_lines("list.jsonl", rows)
    after = prepared()
    assert all(before[split] <= after[split] for split in before)
    assert "changed sides" not in caplog.text
    assert prepared(seed=1) != after
    assert "Rows that have changed sides" in caplog.text


def test_a_split_column_is_followed_by_train_and_prepare(rows, caplog):
    names = ["tset", "test", "test-other"] + ["Dev"] * 2 + ["train"] * 18 + [""]
    write_lines("train.jsonl", [row | {"split": n} for row, n in zip(rows, names, strict=True)])
    data = load(".", val_manifest=None)
    assert (list(data.validation["val"].rows), data.train.rows.min()) == ([3, 4], 5)
    assert list(map(len, prepared("train.jsonl").values())) == [19, 2, 2]
    for said in (data.warnings[0], caplog.text):
        assert "train.jsonl:1: its split is none of train, val and test" in said


def test_two_peoples_transcripts_of_one_clip_are_named(rows, caplog):
    write_lines("train.jsonl", [*rows, rows[0] | {"text": "one"}])
    assert "Their transcripts differ" in load(".", val_manifest="list.jsonl").warnings[0]
    prepared("train.jsonl")
    assert "train0.wav has two transcripts" in caplog.text


@pytest.mark.parametrize(
    ("corpus_kind", "source"),
    [("manifest", ["in/train/metadata.csv", "in/test/metadata.csv"]), ("folder", "in")],
)
def test_an_audio_folder_keeps_its_splits(rows, corpus_kind, source):
    for number, split in enumerate(["train", "test"]):
        Path("in", split).mkdir(parents=True)
        shutil.copy(rows[number]["audio_filepath"], f"in/{split}/0.wav")
        Path("in", split, "metadata.csv").write_text(f"file_name,transcription\n0.wav,{split}\n")
    prepared(source, corpus_kind, val_share=0)
    assert [column(f"out/{split}.jsonl", "text") for split in ("train", "test")] == [
        {"train"},
        {"test"},
    ]


def test_parquet_lists_that_are_no_split_are_not_trained_on(rows):
    Path("in").mkdir()
    lists = {"train": [0], "dev": [1], "test": [2], "validated": [0, 1, 2], "invalidated": [3]}
    for name, numbers in (lists | {"other": [4]}).items():
        clips = [
            ({"bytes": Path(rows[n]["audio_filepath"]).read_bytes()}, f"w{n}") for n in numbers
        ]
        shutil.move(save_parquet([("audio", "text"), *clips]), f"in/{name}-00000-of-00001.parquet")
    for _ in range(2):
        splits = prepared("in", "parquet")
        assert [column(f"out/{split}.jsonl", "text") for split in splits] == [
            {"w0"},
            {"w1"},
            {"w2"},
        ]
        Path("in/train-00000-of-00001.parquet").unlink(missing_ok=True)


def test_a_corrected_row_replaces_the_models_own(rows):
    tones.record("talk.wav", tones.sentences(12))
    transcribe = ["transcribe", "model.model_path=tones", "audio_path=talk.wav", "max_duration=5"]
    processes.run(*transcribe, "output=rest.jsonl", hooks=[tones.install])
    drafts = read_lines("rest.jsonl")
    retimed = {"audio_filepath": "talk.wav", "offset": drafts[1]["offset"] + 0.2, "duration": 0.9}
    write_lines("corrected.jsonl", [drafts[0] | {"text": "in a copy"}, retimed | {"text": "anew"}])
    expected = sorted(["in a copy", "anew", *(row["text"] for row in drafts[2:])])
    manifests = ["rest.jsonl", "corrected.jsonl"]
    train = load(".", train_manifest=manifests, val_manifest="list.jsonl").train
    assert sorted(train.clip(n).text for n in range(len(train.rows))) == expected
    prepared(manifests, val_share=0, test_share=0)
    assert sorted(column("out/train.jsonl", "text")) == expected
