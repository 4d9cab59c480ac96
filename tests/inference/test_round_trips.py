"""What `align` and `transcribe` write, and what `prepare` then takes for checked speech."""

import os
import re
from pathlib import Path

import pysubs2
import pytest
import soundfile

from deepspeech_app.cli import align, transcribe
from deepspeech_app.config.commands import Corpus, PrepareConfig
from deepspeech_app.config.inference import (
    AlignConfig,
    AlignFormat,
    LoadConfig,
    TranscribeConfig,
    TranscriptFormat,
)
from deepspeech_app.corpora.prepare import prepare
from deepspeech_app.errors import count_hidden_warnings
from deepspeech_app.inference import recogniser
from tests.support import tones
from tests.support.media import encode_video
from tests.support.runs import read_lines

MODEL = LoadConfig(model_path="tones")
CORPORA = {"eaf": Corpus.elan, "textgrid": Corpus.textgrid, "srt": Corpus.subtitles}
LINES = ["ADA: Bad [a child laughs], cafe.", "[a bell]", "Face: a big lake.", "BEA [ill]: Kale."]
SPEECH = [("Bad, cafe.", "ADA"), ("Face: a big lake.", None), ("Kale.", "BEA")]


@pytest.fixture(autouse=True)
def _tone_model(monkeypatch):
    monkeypatch.setattr(recogniser, "load_recogniser", tones.tone_recogniser)


def write_drafts(form, folder="in"):
    keys = {"audio_path": folder, "output_dir": folder, "format": TranscriptFormat(form)}
    transcribe.run(TranscribeConfig(model=MODEL, num_workers=0, **keys), None)


def align_lines(**keys):
    times = tones.record("a.wav", ["bad cafe", "face a big lake", "kale"])
    Path("a.txt").write_text("\n".join(LINES))
    align.run(AlignConfig(model=MODEL, audio_path="a.wav", **keys), None)
    return times


def test_an_aligned_rows_text_is_only_speech_and_its_line_is_kept(caplog):
    times = align_lines(output="rows.jsonl")
    rows = read_lines("rows.jsonl")
    assert [row.get("written") for row in rows] == [LINES[0], LINES[1], None, LINES[3]]
    assert rows.pop(1)["text"] == ""
    assert [(row["text"], row.get("speaker")) for row in rows] == SPEECH
    assert [row["offset"] for row in rows] == pytest.approx(times[:, 0], abs=0.15)
    assert "not found" not in caplog.text


def test_a_row_is_said_to_be_left_out_only_if_it_is(caplog):
    align_lines(output="all.jsonl")
    spoken = [row for row in read_lines("all.jsonl") if row["text"]]
    for limit in (row["confidence"] for row in spoken):  # rounded, so some are above the true one
        caplog.clear()
        count_hidden_warnings()
        align_lines(output="some.jsonl", min_confidence=limit)
        assert caplog.text.count("Left out.") == len(spoken) - len(read_lines("some.jsonl"))


@pytest.mark.parametrize("form", CORPORA)
def test_aligned_files_show_whole_lines_and_give_back_only_speech(form):
    align_lines(format=AlignFormat(form), output_dir=".")
    [written] = [path for path in Path().iterdir() if path.suffix.lower() == f".{form}"]
    assert LINES[0] in written.read_text()
    list(prepare(PrepareConfig(CORPORA[form], written.name, "out", val_share=0, test_share=0)))
    rows = sorted(read_lines("out/train.jsonl"), key=lambda row: row["offset"])
    assert [(row["text"], row.get("speaker")) for row in rows] == SPEECH
    assert not any("draft" in row for row in rows)


@pytest.mark.parametrize("form", CORPORA)
def test_untouched_drafts_are_marked_and_counted_and_never_held_out(form, caplog):
    tones.archive("in/a.wav", "in/b.wav", "in/c.wav", count=10)
    write_drafts(form)
    config = PrepareConfig(CORPORA[form], "in", "out", val_share=0.3, test_share=0)
    summary, *_ = prepare(config)
    rows = read_lines("out/train.jsonl")
    assert f"with {len(rows)} uncorrected drafts" in summary
    assert all(row["draft"] == row["text"] for row in rows)
    assert "Nothing is held out" in caplog.text

    [path] = [path for path in Path("in").glob("b.*") if path.suffix.lower() == f".{form}"]
    word = next(row["text"] for row in rows if row["audio_filepath"].endswith("b.wav")).split()[0]
    path.write_text(re.sub(rf'(?<=[>"\n]){word} ', "mended ", path.read_text()))
    list(prepare(config))
    held = read_lines("out/val.jsonl")
    assert {Path(row["audio_filepath"]).name for row in held} == {"b.wav"}
    for row in held + read_lines("out/train.jsonl"):
        assert ("draft" in row) != row["audio_filepath"].endswith("b.wav")


def test_a_draft_gives_way_to_its_corrected_copy_and_is_no_test_set(caplog):
    tones.archive("in/a.wav", "in/test/b.wav", count=1)
    write_drafts("eaf")
    [text] = tones.sentences(1)
    Path("in/fixed.eaf").write_text(Path("in/a.eaf").read_text().replace(text, "corrected"))
    list(prepare(PrepareConfig(Corpus.elan, "in", "out", val_share=0, test_share=0)))
    assert [row["text"] for row in read_lines("out/train.jsonl")] == ["corrected"]
    assert not read_lines("out/test.jsonl")
    assert "b.eaf is in a held-out folder" in caplog.text


def test_a_draft_stays_one_when_it_is_aligned():
    tones.archive("a.wav", count=1)
    transcribe.run(TranscribeConfig(model=MODEL, audio_path="a.wav", output="a.jsonl"), None)
    align.run(AlignConfig(model=MODEL, manifest="a.jsonl", output="b.jsonl"), None)
    assert [row["draft"] for row in read_lines("b.jsonl")] == tones.sentences(1)


@pytest.mark.parametrize("form", ["srt", "vtt"])
def test_transcribed_subtitles_follow_a_videos_clock(form):
    [(start, _)] = tones.record("a.wav", ["bad cafe"])
    os.mkdir("in")
    encode_video("in/a.mp4", soundfile.read("a.wav", dtype="float32")[0], 16_000, sound_starts=3)
    write_drafts(form)
    assert pysubs2.load(f"in/a.{form}")[0].start / 1000 == pytest.approx(3 + start, abs=0.1)
