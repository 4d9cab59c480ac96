"""From long recordings to rows and back, through the commands."""

import csv
import json
import os
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import soundfile

import deepspeech_app
from tests.support import faults, processes, tones
from tests.support.media import encode_video
from tests.support.runs import read_lines, write_lines
from tests.support.tones import archive

NETWORK = "tests.support.tones:ToneModel.forward"
TEXTS = tones.sentences(24)


def run(command, *arguments, hooks=(), **options):
    model = "model.model_path=tones"
    return processes.run(command, model, *arguments, hooks=[tones.install, *hooks], **options)


def rows_of(done):
    return list(map(json.loads, done.out.splitlines()))


def times_of(rows):
    return [(row["offset"], row["offset"] + row["duration"]) for row in rows]


def test_rows_keep_the_users_text_among_unwritten_speech_and_unspoken_lines():
    spoken = [*TEXTS[:3], "abc defg hijkl fed cba", *TEXTS[4:]]
    times = tones.record("talk.wav", spoken)
    lines = [f'"{text.title()}!"' for text in spoken]
    lines[3], lines[9] = "\u00c0bc, d\u00e9fg 7 FED \u2014 [a child laughs] cba.", ""
    lines.insert(15, "Lake bad, jig fall chide a big cliff.")
    Path("script").write_bytes("\r\n".join(lines).encode("utf-16"))
    done = run("align", "audio_path=talk.wav", "text_path=script")
    rows = rows_of(done)
    written = [(row["line"], row.get("written", row["text"])) for row in rows]
    assert written == [x for x in enumerate(lines, 1) if x[1]]
    assert rows[3]["text"] == lines[3].replace("[a child laughs] ", "")
    invented = rows.pop(14)
    np.testing.assert_allclose(times_of(rows), np.delete(times, 9, 0), atol=0.15)
    assert invented["confidence"] == 0 < 0.5 < min(row["confidence"] for row in rows)
    assert "script:16: 'Lake bad" in done.err
    words = rows[3]["words"]
    assert [word["text"] for word in words] == ["\u00c0bc,", "d\u00e9fg", "7", "FED", "cba."]
    assert words[3]["start"] == pytest.approx(times[3, 0] + 15 * 0.06, abs=0.06)


def test_a_row_that_is_too_long_is_named_and_the_advice_cuts_it(tiny):
    tones.record("talk.wav", TEXTS)
    text = " ".join(f"{sentence.capitalize()}." for sentence in TEXTS)
    write_lines("long.jsonl", [{"audio_filepath": "talk.wav", "text": text, "speaker": "Ana"}])
    advice = "deepspeech-app align model.model_path=MODEL manifest=long.jsonl output=aligned.jsonl"
    trained = processes.run(*tiny, "data.train_manifest=long.jsonl", "training.max_steps=1")
    for message in (processes.run("check", "manifest=long.jsonl").out, trained.err):
        assert "Too long to train on well: long.jsonl:1 (" in message
        assert advice in message
    run("align", *advice.split()[3:])
    rows = read_lines("aligned.jsonl")
    assert [row["text"] for row in rows] == [f"{each.capitalize()}." for each in TEXTS]
    assert {(row["audio_filepath"], row["speaker"]) for row in rows} == {("talk.wav", "Ana")}
    assert "Warnings: none" in processes.run("check", "manifest=aligned.jsonl").out


def test_a_folder_is_aligned_and_what_has_no_partner_is_named():
    archive("in/a.wav", "in/day 2/b.flac", "in/c.wav", "in/d.wav", "in/e.wav")
    os.remove("in/c.txt")
    os.remove("in/d.wav")
    Path("in/e.txt").write_text("Привет, мир")
    done = run("align", "audio_path=in", code=1)
    names = [Path(row["audio_filepath"]).name for row in rows_of(done)]
    assert names == ["a.wav"] * 4 + ["b.flac"] * 4
    for part in (
        ".txt file (1): in/c.wav",
        "in/d.txt has no recording",
        "in/e.txt: the model's labels",
    ):
        assert part in done.err


def test_a_paragraph_is_cut_round_what_does_not_match_and_a_page_number_takes_no_speech():
    times = tones.record("a.wav", TEXTS[:6])
    Path("a.txt").write_text(f"{TEXTS[0]}. {TEXTS[3]}. {TEXTS[9]}. {TEXTS[4]}.\n- 2 -\n{TEXTS[5]}")
    done = run("align", "audio_path=a.wav", "min_confidence=0.04")
    assert [row["text"].strip(".") for row in rows_of(done)] == [TEXTS[n] for n in (0, 3, 4, 5)]
    np.testing.assert_allclose(times_of(rows_of(done)), times[[0, 3, 4, 5]], atol=0.15)
    assert f"a.txt:1: '{TEXTS[9]}.' was not" in done.err
    assert "a.txt:2: '- 2 -' was not" in done.err


def test_another_recordings_text_is_noticed():
    archive("a.wav", "b.wav")
    assert "hardly matches" in run("align", "audio_path=a.wav", "text_path=b.txt").err


def test_a_manifest_with_no_text_becomes_rows_that_train_accepts(tiny):
    times = tones.record("long.wav", TEXTS)
    tones.record("short.wav", TEXTS[:1])
    soundfile.write("quiet.wav", np.random.default_rng(0).uniform(-1, 1, 16_000), 16_000)
    Path("list.csv").write_text(
        f"File;Start;End;Speaker\nshort.wav;;;Ana\nquiet.wav;;;\nlong.wav;{times[4, 0] - 0.5};;Bo\n"
    )
    done = run("transcribe", "manifest=list.csv", "output=out/rows.jsonl")
    rows = read_lines("out/rows.jsonl")
    assert [row["text"] for row in rows] == TEXTS[:1] + TEXTS[4:]
    assert [row["speaker"] for row in rows] == ["Ana"] + ["Bo"] * 20
    assert times_of(rows)[0] == (0, soundfile.info("short.wav").duration)
    np.testing.assert_allclose(times_of(rows[1:]), times[4:], atol=0.15)
    assert "quiet.wav has no row" in done.err
    trained = processes.run(*tiny, "data.train_manifest=out/rows.jsonl", "training.max_steps=1")
    assert "21 clips" in trained.err


def test_faint_speech_has_a_low_confidence_and_can_be_left_out():
    soundfile.write("clear.wav", tones.say("abc def"), 16_000)
    soundfile.write("faint.wav", tones.say("abc def") / 4, 16_000)
    Path("files.txt").write_text("clear.wav\nfaint.wav\n")
    command = "transcribe", "manifest=files.txt", "format=manifest"
    clear, faint = rows_of(run(*command))
    assert faint["confidence"] < 0.9 < clear["confidence"]
    done = run(*command, "min_confidence=0.9")
    assert rows_of(done) == [clear]
    assert "left out 1 more" in done.err


@pytest.mark.parametrize(
    "command",
    [
        ["align", "output=rows.jsonl"],
        ["transcribe", "output=rows.jsonl", "batch_size=1"],
        ["transcribe", "format=jsonl", "batch_size=1"],
    ],
)
def test_a_command_that_was_killed_redoes_only_what_was_not_finished(command):
    def result(done):
        return done.out or Path("rows.jsonl").read_text()

    archive(*(f"in/{name}.wav" for name in "abcd"))
    command = [*command, "audio_path=in", "model.cache_gb=0"]
    run(*command, hooks=[partial(faults.signal_at, NETWORK, 3)], code=-9)
    for journal in Path().glob(".*-progress"):
        journal.write_bytes(journal.read_bytes() + b'["cut sh')
    resumed = run(*command, hooks=[partial(faults.signal_at, NETWORK, 3)])  # two calls are left
    assert "2 of 4 recordings were finished earlier" in resumed.err
    first = result(resumed)
    for name in ("rows.jsonl", ".deepspeech-progress"):
        Path(name).unlink(missing_ok=True)
    assert first == result(run(*command))


def test_a_changed_recording_or_text_is_worked_on_again():
    archive("in/a.wav", "in/b.wav", "in/c.wav")
    run("align", "audio_path=in", "output=rows.jsonl")
    Path("in/a.txt").write_text(tones.sentences(4, 0)[1])
    tones.record("in/b.wav", tones.sentences(4, 1), pause=2)
    assert "1 of 3 recordings were" in run("align", "audio_path=in", "output=rows.jsonl").err
    rows = read_lines("rows.jsonl")
    assert (len(rows), rows[1]["offset"]) == (9, pytest.approx(2, abs=0.15))
    assert "3 of 3" in run("align", "audio_path=in", "format=eaf", "output_dir=out").err


@pytest.mark.parametrize(
    ("command", "form", "corpus"),
    [("align", "eaf", "elan"), ("transcribe", "textgrid", "textgrid")],
)
def test_annotation_files_read_back_with_the_same_rows(command, form, corpus):
    archive("in/a.wav", "in/day 2/a.wav", "in/film.wav", count=12)
    encode_video("in/film.mp4", soundfile.read("in/film.wav", dtype="float32")[0], 16_000, 1.5)
    os.remove("in/film.wav")
    run(command, "audio_path=in", "output=rows.jsonl")
    for _ in range(2):  # the second finds the first one's output among its inputs
        written = run(command, "audio_path=in", f"format={form}", "output_dir=in/out").out
    assert len(written.splitlines()) == 3
    shares = "val_share=0", "test_share=0"
    processes.run("prepare", f"corpus={corpus}", "source=in/out", "target=back", *shares)
    rows, back = (
        sorted(read_lines(name), key=lambda row: (row["audio_filepath"], row["offset"]))
        for name in ("rows.jsonl", "back/train.jsonl")
    )
    assert len(rows) == 36
    assert [(os.path.abspath(row["audio_filepath"]), row["text"]) for row in rows] == [
        (row["audio_filepath"], row["text"]) for row in back
    ]
    np.testing.assert_allclose(times_of(back), times_of(rows), atol=1e-3)


def test_corrections_are_never_overwritten():
    archive("in/a.wav", "in/b.wav")
    command = "transcribe", "audio_path=in", "format=eaf", "output_dir=out"
    run(*command)
    Path("out/a.eaf").write_text(corrected := Path("out/a.eaf").read_text().replace("a ", "e "))
    done = run(*command, "max_duration=3")
    assert (done.out, Path("out/a.eaf").read_text()) == ("out/b.eaf\n", corrected)
    assert "out/a.eaf may hold corrections" in done.err
    run("align", "audio_path=in", "output=rows.jsonl")
    write_lines("rows.jsonl", read_lines("rows.jsonl")[1:])
    assert "corrections" in run("align", "audio_path=in", "output=rows.jsonl", code=2).err
    assert "other work" in run("transcribe", "audio_path=in/a.wav", "output=in/a.txt", code=2).err
    for _ in range(2):
        run(*(command := ("evaluate", "test_manifest=rows.jsonl", "rows=rows.csv")))
    Path("rows.csv").write_text(Path("rows.csv").read_text().replace("a ", "e "))
    assert "corrections" in run(*command, code=2).err


def test_aligned_subtitles_have_the_users_lines():
    tones.record("a.wav", ["abc def"])
    Path("a.txt").write_text("Abc & def.")
    expected = "WEBVTT\n\n00:00:00.900 --> 00:00:01.520\nAbc &amp; def.\n\n"
    assert run("align", "audio_path=a.wav", "format=vtt").out == expected


def test_wrong_transcripts_come_first_and_the_list_is_a_manifest():
    times = tones.record("a.wav", TEXTS)
    texts = [*TEXTS[:5], TEXTS[9], *TEXTS[6:20], f"={TEXTS[20]} abc", *TEXTS[21:]]
    rows = [
        {"audio_filepath": "a.wav", "start": start, "end": end, "text": text}
        for (start, end), text in zip(times, texts, strict=True)
    ]
    write_lines("test.jsonl", rows)
    run("evaluate", "test_manifest=test.jsonl", "rows=out/rows.csv")
    with open("out/rows.csv", encoding="utf-8-sig") as file:
        listed = list(csv.DictReader(file))
    assert [row["line"] for row in listed[:2]] == ["6", "21"]
    assert (listed[0]["hypothesis"], listed[1]["text"]) == (TEXTS[5], f"'={TEXTS[20]} abc")
    assert {row["cer"] for row in listed[2:]} == {"0.0"}
    run("evaluate", "test_manifest=out/rows.csv", "rows=again.jsonl")
    assert [row["hypothesis"] for row in read_lines("again.jsonl")[:2]] == [TEXTS[5], TEXTS[20]]


@pytest.mark.parametrize(
    "words",
    [
        "evaluate test_manifest=m.jsonl report=m.jsonl",
        "evaluate test_manifest=m.jsonl rows=link.jsonl",
        "evaluate test_manifest=m.jsonl save_output=a.wav",
        "evaluate test_manifest=m.jsonl report=tones",
        "transcribe manifest=m.jsonl output=./m.jsonl",
        "align audio_path=a.wav output=a.txt",
    ],
)
def test_no_command_writes_over_an_input(words):
    archive("a.wav", count=1)
    write_lines("m.jsonl", [{"audio_filepath": "a.wav", "text": "a"}])
    os.symlink("m.jsonl", "link.jsonl")
    shutil.copy("a.txt", "tones")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert "would be overwritten" in run(*words.split(), code=2).err
    assert before == {path: path.read_bytes() for path in before}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("transcribe", "audio_path is required, or manifest"),
        ("transcribe audio_path=a.wav min_confidence=0.5", "it needs format=manifest"),
        ("align audio_path=a.wav output_dir=out", "Use output=FILE"),
        ("align manifest=m.jsonl text_path=a.txt", "brings its own text"),
    ],
)
def test_a_key_that_would_have_no_effect_is_refused(words, message):
    assert message in run(*words.split(), code=2).err


def test_a_misspelled_keyword_of_load_gets_the_right_name():
    with pytest.raises(deepspeech_app.UserError, match="Did you mean lm_path"):
        deepspeech_app.load("model.pth", lm_pth="lm.arpa")


@pytest.mark.slow
def test_real_speech_is_aligned_by_a_published_model(real_data, hub_model):
    listing = sorted((real_data / "librispeech").rglob("*.trans.txt"))[0]
    lines = [line.split(" ", 1) for line in listing.read_text().splitlines()]
    clips = [(soundfile.read(listing.with_name(f"{name}.flac"))[0], text) for name, text in lines]
    clips = sorted(clips, key=lambda clip: len(clip[0]))[:4]
    soundfile.write("a.wav", np.concatenate([samples for samples, _ in clips]), 16_000)
    texts = [f"{text.capitalize()}." for _, text in clips]
    Path("a.txt").write_text("\n".join([texts[0], *texts[2:], "Nobody ever said these words."]))
    model = f"model.model_path=hf://{hub_model('facebook/wav2vec2-base-960h')}"
    *rows, invented = rows_of(processes.run("align", model, "audio_path=a.wav"))
    edges = np.cumsum([0] + [len(samples) / 16_000 for samples, _ in clips])
    for (start, end), clip in zip(times_of(rows), (0, 2, 3), strict=True):
        assert edges[clip] - 0.1 <= start < edges[clip] + 0.8
        assert edges[clip + 1] - 0.8 < end <= edges[clip + 1] + 0.1
    assert invented["confidence"] < 0.1 < 0.7 < min(row["confidence"] for row in rows)
