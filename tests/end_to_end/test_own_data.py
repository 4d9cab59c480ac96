import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile

import deepspeech_app
from tests.support import runs
from tests.support.processes import run

SMALL = ["model.hidden_size=8", "model.hidden_layers=1", "training.max_steps=1"]


def prepare(corpus, source, *more, code=0):
    done = run("prepare", f"corpus={corpus}", f"source={source}", "target=out", *more, code=code)
    return (
        done.err if code else [runs.read_lines(f"out/{s}.jsonl") for s in ("train", "val", "test")]
    )


def check_and_step():
    assert "Problems: none" in run("check", "manifest=out/train.jsonl").out
    data = ["data.train_manifest=out/train.jsonl", "data.val_manifest=out/val.jsonl"]
    assert "Skipped" not in run("train", *data, *SMALL).err


@pytest.mark.parametrize(
    ("corpus", "folder", "count", "text"),
    [
        ("an4", "an4", 1078, "YES"),
        ("librispeech", "librispeech", 153, None),
        ("common_voice", "layouts/common_voice", 8, "The boy was surprised."),
        ("ljspeech", "layouts/ljspeech", 8, "in being comparatively modern."),
        ("kaldi", "layouts/kaldi", 7, "MARCH THIRD NINETEEN TWENTY EIGHT"),
    ],
)
def test_each_real_layout_is_prepared_checked_and_trained_on(
    real_data, corpus, folder, count, text
):
    splits = prepare(corpus, real_data / folder)
    assert all(splits)
    assert sum(map(len, splits)) == count
    assert text in [None, *(row["text"] for rows in splits for row in rows)]
    if corpus in ("librispeech", "common_voice"):
        speakers = [{row["speaker"] for row in rows} for rows in splits]
        assert len(set.union(*speakers)) == sum(map(len, speakers))
    check_and_step()


@pytest.mark.slow
def test_the_librispeech_recipe_takes_a_step(real_data):
    run(
        "prepare",
        "corpus=librispeech",
        f"source={real_data}/librispeech",
        "target=data/librispeech",
    )
    few = ["data.batch_seconds=4", "training.max_steps=1", "data.max_clips=4"]
    run("train", "+experiment=librispeech", *few, "checkpointing.save_folder=run")
    assert not runs.events("run", "step")[0]["skipped"]


def put(path, text=None, seconds=3):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    if text is None:
        noise = np.random.default_rng(list(path.encode())).normal(0, 0.1, 16_000 * seconds)
        soundfile.write(path, noise, 16_000, format="NIST" if path.endswith("sph") else None)
    else:
        Path(path).write_text(text)


def test_tedlium():
    for part in ("train", "dev", "test"):
        put(f"ted/legacy/{part}/sph/{part}.sph")
        lines = f"{part} 1 gap 0 0.5 <o,,unknown> ignore_time_segment_in_scoring\n"
        lines += part + " 1 ann 0.5 2.25 <o,f0,female> <sil> it(2) 's {NOISE} so (talk-0.5)\n"
        put(f"ted/legacy/{part}/stm/{part}.stm", lines)
    put("ted/data/stm/talk.stm", lines)
    for [row] in prepare("tedlium", "ted"):
        assert (row["text"], row["offset"], row["duration"]) == ("it's so", 0.5, 1.75)
    check_and_step()


def test_voxforge():
    for session, kind in (("ann-1", "wav"), ("ann-2", "flac"), ("bob-1", "wav"), ("cy-1", "wav")):
        put(f"vox/{session}/{kind}/a1.{kind}")
        put(f"vox/{session}/etc/PROMPTS", f"{session}/mfc/a1 GOOD DAY\n")
    splits = prepare("voxforge", "vox", "val_share=0.25", "test_share=0.25")
    speakers = [[row["speaker"] for row in rows] for rows in splits]
    assert sorted(speakers) == [["ann", "ann"], ["bob"], ["cy"]]
    check_and_step()


def test_kaldi_segments_are_read_and_commands_are_never_run():
    put("data/train/long.wav", seconds=9)
    put("data/train/wav.scp", "long long.wav\n")
    put("data/train/segments", "a long 0 2\nb long 2.5 4\nc long 5 -1\n")
    put("data/train/text", "a one\nb two\nc three\n")
    rows = [row for rows in prepare("kaldi", "data/train") for row in rows]
    assert sorted((row["offset"], row["duration"]) for row in rows) == [(0, 2), (2.5, 1.5), (5, 4)]
    check_and_step()
    put("data/train/wav.scp", "long touch ran |\n")
    assert "wav.scp:1: this is a command" in prepare("kaldi", "data/train", code=1)
    assert not Path("ran").exists()


def test_a_plain_folder_is_split_by_speaker_with_a_seed_and_filtered():
    for speaker in "abcdef":
        for seconds in (1, 3, 5):
            put(f"mine/{speaker}/{seconds}.wav", seconds=seconds)
            put(f"mine/{speaker}/{seconds}.txt", "hi\n")
    put("mine/a/untold.wav", seconds=3)
    put("mine/a/untold.txt", "\n")
    limits = ["min_duration=2", "max_duration=4"]
    first, again, other = (prepare("folder", "mine", *limits, f"seed={n}") for n in (0, 0, 1))
    assert first == again != other
    assert [[row["duration"] for row in rows] for rows in first] == [[3] * 4, [3], [3]]
    check_and_step()


def test_manifests_are_merged(corpus):
    sources = f"[{corpus}/train.jsonl,{corpus}/val.jsonl,{corpus}/val.jsonl]"
    train, val, test = prepare("manifest", sources, "val_share=0", "test_share=0")
    assert (len(train), len(val), test) == (24, 5, [])
    assert "would be overwritten" in prepare("manifest", "out/train.jsonl", code=2)


def test_check_and_train_find_each_problem_on_its_line(tiny, own_corpus):
    folder, data = own_corpus
    rows = runs.read_lines(folder / "train.jsonl")
    (folder / "train0.wav").unlink()
    (folder / "train1.wav").write_text("not audio")
    (folder / "train2.wav").write_bytes((folder / "train2.wav").read_bytes()[:9000])
    soundfile.write(folder / "train3.wav", np.zeros(9000), 16_000)
    rows[4]["text"], rows[5]["text"], rows[6]["text"] = " ", "no 7", "no " * 99
    shutil.copy(folder / "train8.wav", folder / "train9.wav")
    shutil.copy(folder / "train10.wav", folder / "val0.wav")
    runs.write_lines(folder / "train.jsonl", rows)
    Path("labels.json").write_text(json.dumps([*"_ abcdefghijklmnopqrstuvwxyz"]))
    labels = "data.labels_path=labels.json"
    report = run(
        "check", "manifest=own/train.jsonl", "val_manifest=own/val.jsonl", labels, code=1
    ).out
    assert "7 of 24 rows cannot be used" in run(*tiny, *data, labels, code=1).err
    warned = run(*tiny, *data, labels, "data.max_bad_share=0.3", "training.max_steps=1").err
    expected = ["not exist", "cannot be read", "cut short", "silent", "empty", "'7'", "too short"]
    for text in (report, Path("run/skipped.txt").read_text()):
        for number, words in enumerate(expected, 1):
            assert any(
                f"train.jsonl:{number}:" in line and words in line for line in text.split("\n")
            )
    for text in (report, warned):
        assert "train.jsonl:10: a duplicate of" in text
        assert "val.jsonl:1: overlap with training" in text
    assert "17 usable rows of 24" in report
    assert "Alphabet (" in report


@pytest.mark.parametrize("tokens", ["word", "bpe", "phoneme"])
def test_other_tokens_and_the_text_rules_travel_with_the_model(tiny, own_corpus, tokens):
    folder, data = own_corpus
    words = {
        word for row in runs.read_lines(folder / "train.jsonl") for word in row["text"].split()
    }
    Path("lexicon").write_text("".join(f"{word} {word[0]}1 {word[-1]}2\n" for word in words))
    command = [*tiny, *data, f"data.text.tokens={tokens}", "data.text.punctuation=remove"]
    command += ["data.text.lexicon_path=lexicon"] * (tokens == "phoneme")
    run(*command, "training.max_steps=1")
    run(*command, "training.max_steps=2")
    Path("lexicon").unlink()
    runs.write_lines("test.jsonl", [{"audio_filepath": "own/val0.wav", "text": "ONE, two!"}])
    shown = run("evaluate", "model.model_path=run", "test_manifest=test.jsonl", "verbose=true").err
    assert ("Ref: o1 e2 t1 o2\n" if tokens == "phoneme" else "Ref: one two\n") in shown
    assert max(map(len, deepspeech_app.load("run").labels)) > 1


def test_a_script_without_spaces_is_judged_by_cer(tiny, own_corpus):
    folder, data = own_corpus
    for manifest in folder.glob("*.jsonl"):
        runs.write_lines(
            manifest, [row | {"text": "你好世界"} for row in runs.read_lines(manifest)]
        )
    run(*tiny, *data, "training.max_steps=1")
    run(*tiny, *data, "training.max_steps=2")
    assert runs.result("run")["monitor"] == "cer"


def test_named_splits_are_kept_and_archives_of_one_name_are_told_apart():
    for archive, split in (("a", "train"), ("b", "val")):
        put(f"{archive}/all/{split}/clip.wav")
        put(f"{archive}/all/{split}/clip.txt", split)
        shutil.make_archive(f"{archive}/data", "zip", f"{archive}/all")
    splits = prepare("folder", "[a/data.zip,b/data.zip]")
    assert [[row["text"] for row in rows] for rows in splits] == [["train"], ["val"], []]


def test_duration_limits_leave_a_corpuss_own_test_set_whole():
    for split in ("train", "test"):
        for seconds in (1, 5):
            put(f"mine/{split}/{seconds}.wav", seconds=seconds)
            put(f"mine/{split}/{seconds}.txt", "hi")
    train, _, test = prepare("folder", "mine", "max_duration=2", "val_share=0")
    assert [[row["duration"] for row in rows] for rows in (train, test)] == [[1], [1, 5]]


def test_one_fault_in_many_rows_gives_a_few_warnings_a_count_and_a_list(corpus):
    rows = [{"audio_filepath": f"missing{number}.wav", "text": "a"} for number in range(50)]
    rows += [{"audio_filepath": f"{corpus}/train{number}.wav", "text": "a"} for number in range(5)]
    Path("a.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    said = run("prepare", "corpus=manifest", "source=a.jsonl", "target=out").err
    assert (said.count("Left out"), "and 45 more" in said) == (6, True)
    assert Path("out/warnings.txt").read_text().count("Left out") == 50
