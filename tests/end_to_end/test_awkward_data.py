"""What `check` says of people's own files, and that `train` and `pack` hear the same."""

import json
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import soundfile

import deepspeech_app
from deepspeech_app.decoding.language_model import load_language_model
from tests.support import faults, runs
from tests.support.language_models import score_of
from tests.support.processes import run


def listing(corpus, texts, encoding="utf-8"):
    rows = "".join(f"{corpus}/train{number}.wav;{text}\n" for number, text in enumerate(texts))
    Path("list.csv").write_text("file;text\n" + rows, encoding)
    return "manifest=list.csv"


def test_the_encoding_key_makes_a_code_page_right(corpus):
    manifest = listing(corpus, ["\u0131ş\u0131ğ\u0131"], "cp1254")
    said = run("check", manifest).err
    assert "ýþýðý" in said
    assert "encoding=" in said
    right = run("check", manifest, "encoding=windows-1254")
    assert ("Alphabet (3): ğ \u0131 ş" in right.out, right.err) == (True, "")
    assert "must name a code page" in run("check", manifest, "encoding=zlib", code=2).err


def test_check_takes_several_manifests_as_training_does(corpus):
    both = f"[{corpus}/train.jsonl,{corpus}/val.jsonl]"
    rows = [*runs.read_lines(corpus / "train.jsonl"), *runs.read_lines(corpus / "val.jsonl")]
    rows = [row | {"audio_filepath": str(corpus / row["audio_filepath"])} for row in rows]
    runs.write_lines("all.jsonl", rows)
    assert run("check", f"manifest={both}").out == run("check", "manifest=all.jsonl").out
    said = run("check", f"manifest={corpus}/train.jsonl", f"val_manifest={both}").out
    assert "train.jsonl:1" in said


def test_check_points_to_marks_in_words_and_to_numerals(corpus):
    manifest = listing(corpus, ["col·la", "'n d'a.", "3,5%"]), "data.text.punctuation=remove"
    said = run("check", *manifest).out
    assert "Marks occur in words: · in col·la, ' in 'n\n" in said
    assert "Numerals occur; data.text.numbers=true" in said
    assert "Signs that may be spoken occur: %" in said
    rules = ["data.text.letters=·'", "data.text.numbers=true", "data.text.language=ca"]
    rules += ["data.text.replace={%:' per cent'}"]
    assert " occur" not in run("check", *manifest, *rules).out


@pytest.mark.parametrize("phonemes", [[], ["data.text.tokens=phoneme", "data.text.g2p=espeak"]])
def test_text_rules_survive_a_resume_and_are_stored_with_the_model(corpus, tiny, phonemes):
    if phonemes and not shutil.which("espeak-ng"):
        pytest.skip("eSpeak NG is missing")
    listing(corpus, ["IŞ & 2"] * 12, "cp1254")
    command = [*tiny, "data.train_manifest=list.csv", "data.val_manifest=null", "encoding=cp1254"]
    command += ["data.text.language=tr", "data.text.numbers=true", "data.text.replace={&:ve}"]
    command += ["data.text.case=lowercase", "training.epochs=2", *phonemes]
    command.append("checkpointing.save_folder=run")
    run(*command, hooks=[partial(faults.signal_at, faults.STEP, 3, 15)], code=143)
    assert "Resuming" in run(*command).err
    alphabet = deepspeech_app.load("run").decoder.alphabet
    assert alphabet.words("IŞ & 2") == ["\u0131ş", "ve", "iki"]
    assert not alphabet.unknown(alphabet.split(alphabet.normalise("IŞ & 2")))


@pytest.mark.slow
def test_one_channel_of_a_long_file_trains_to_the_bits_of_its_clips(corpus, tiny, uninterrupted):
    rows = runs.read_lines(corpus / "train.jsonl")
    clips, [rate, *_] = zip(
        *(soundfile.read(corpus / r["audio_filepath"]) for r in rows), strict=True
    )
    joined, ends = np.concatenate(clips), np.cumsum([0, *map(len, clips)]) / rate
    soundfile.write("call.wav", np.stack([joined[::-1], joined], 1), rate)
    data = Path("call.wav").read_bytes()
    Path("call.wav").write_bytes(data[:40] + bytes(4) + data[44:])  # as when the recorder dies
    with open("call.jsonl", "w") as file:
        for row, start, clip in zip(rows, ends, clips, strict=False):
            entry = {"audio": "call.wav", "text": row["text"], "Begin Time": start, "channel": 1}
            print(json.dumps(entry | {"duration": len(clip) / rate}), file=file)
    run("pack", "manifest=call.jsonl", "target=packed")
    for name, manifest in (("loose", "call.jsonl"), ("from-shards", "packed/manifest.jsonl")):
        run(*tiny, f"data.train_manifest={manifest}", f"checkpointing.save_folder={name}")
        losses = [[row["loss"] for row in runs.events(f)] for f in (name, uninterrupted())]
        assert losses[0] == losses[1]


def test_a_log_probability_that_was_rounded_above_zero_is_read_as_zero():
    grams = "\\1-grams:\n-99 <s> 0\n-0.6 </s>\n-0.5 yes 0\n\n\\2-grams:\n2.5e-07 <s> yes\n"
    Path("lm.arpa").write_text(f"\\data\\\nngram 1=3\nngram 2=1\n\n{grams}\n\\end\\\n")
    assert score_of(load_language_model("lm.arpa"), ["yes"]) == 0
