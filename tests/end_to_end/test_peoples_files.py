"""No command replaces a file that it did not write, and what people edit reads back whole."""

import csv
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from deepspeech_app.data.manifests.files import read_manifest
from deepspeech_app.errors import SettingError
from deepspeech_app.storage.outputs import Writer
from deepspeech_app.text.spreadsheet import escape_cell, unescape_cell
from tests.support import processes, tones
from tests.support.runs import read_lines, write_lines

MODEL = "model.model_path=tones"
MINE = '{"audio_filepath": "mine.wav", "text": "a week of work"}\n'


def run(command, **options):
    return processes.run(*command.split(), hooks=[tones.install], **options)


@pytest.fixture
def archive():
    tones.archive("in/a.wav", "in/b.wav", count=2)
    Path("out").mkdir()
    rows = [
        {"audio_filepath": f"in/{n}.wav", "text": Path(f"in/{n}.txt").read_text()} for n in "ab"
    ]
    write_lines("list.jsonl", rows)


@pytest.mark.usefixtures("archive")
@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("prepare corpus=manifest source=list.jsonl target=out", "val.jsonl"),
        ("pack manifest=list.jsonl target=out", "manifest.jsonl"),
        ("build-lm manifest=[list.jsonl,in/a.txt] output=out/lm.arpa", "lm.arpa"),
        (f"evaluate {MODEL} test_manifest=list.jsonl report=out/r.html", "r.html"),
        (f"evaluate {MODEL} test_manifest=list.jsonl save_output=out/o.pt", "o.pt"),
        (f"transcribe {MODEL} audio_path=in/a.wav output=out/a.srt", "a.srt"),
    ],
)
def test_a_file_of_the_users_is_refused_before_any_work(command, name):
    Path("out", name).write_text(MINE)
    assert f"out/{name} holds corrections or other work" in run(command, code=2).err
    assert [(path.name, path.read_text()) for path in Path("out").iterdir()] == [(name, MINE)]
    run(f"{command} overwrite=true")
    assert Path("out", name).read_bytes() != MINE.encode()
    run(command)


def test_export_is_refused_before_the_model_is_opened():
    Path("m.onnx").write_text(MINE)
    assert "overwrite=true" in run("export model.model_path=absent output=m.onnx", code=2).err


@pytest.mark.usefixtures("archive")
@pytest.mark.parametrize(("command", "form"), [("transcribe", "srt"), ("align", "vtt")])
def test_subtitles_of_the_users_are_kept_and_the_others_are_written(command, form):
    Path(f"out/a.{form}").write_text(MINE)
    done = run(f"{command} {MODEL} audio_path=in format={form} output_dir=out")
    assert f"out/a.{form} may hold corrections" in done.err
    assert (Path(f"out/a.{form}").read_text(), done.out) == (MINE, f"out/b.{form}\n")


def test_a_file_is_a_commands_own_only_until_it_is_edited():
    Writer("prepare").write_text("a", "first")
    Writer("prepare").write_text("a", "second")
    assert not Writer("transcribe").may_replace("a")
    with pytest.raises(SettingError), Writer("prepare").open("a"):
        Path("a").write_text("edited meanwhile")
    assert Path("a").read_text() == "edited meanwhile"


@pytest.mark.usefixtures("archive")
def test_a_test_share_of_0_keeps_the_users_test_set_and_does_not_train_on_it():
    write_lines("out/test.jsonl", [{"audio_filepath": "../in/b.wav", "text": "corrected"}])
    before = Path("out/test.jsonl").read_text()
    run("prepare corpus=manifest source=list.jsonl target=out val_share=0 test_share=0")
    assert Path("out/test.jsonl").read_text() == before
    assert [Path(row["audio_filepath"]).name for row in read_lines("out/train.jsonl")] == ["a.wav"]


@given(st.text(" '=+-@a"))
def test_an_escaped_cell_is_no_formula_and_reads_back(text):
    assert not escape_cell(text).lstrip().startswith(("=", "+", "-", "@"))
    assert unescape_cell(escape_cell(text)) == text


@pytest.mark.usefixtures("archive")
def test_rows_for_a_spreadsheet_read_back_with_every_column():
    own = {"=gloss": "+PL", "village": "Bokouélé", "confidence": "sure"}
    texts = {"in/a.wav": "-go", "in/b.wav": "'-ba"}
    write_lines("list.jsonl", [{"file": name, "text": text, **own} for name, text in texts.items()])
    run(f"evaluate {MODEL} test_manifest=list.jsonl rows=rows.csv")
    with open("rows.csv", encoding="utf-8-sig") as file:
        assert not [cell for row in csv.reader(file) for cell in row if cell[0] in "=+-@"]
    assert {row.path: row.text for row in read_manifest("rows.csv")} == texts
    run("prepare corpus=manifest source=rows.csv target=out val_share=0 test_share=0")
    run(f"transcribe {MODEL} manifest=out/train.jsonl output=again.jsonl")
    for row in read_lines("out/train.jsonl") + read_lines("again.jsonl"):
        assert [row["=gloss"], row["village"], row["original_confidence"]] == [*own.values()]


@pytest.mark.usefixtures("archive")
def test_a_pack_keeps_the_users_columns_and_hands_them_on():
    own = {"village": "Bokouélé", "bytes": "many", "Split": "Test"}
    write_lines("list.jsonl", [{"file": "in/a.wav", "text": "a", "start": 1, "end": 2, **own}])
    run("pack manifest=list.jsonl target=out")
    run(f"evaluate {MODEL} test_manifest=out/manifest.jsonl rows=rows.jsonl")
    run("prepare corpus=manifest source=out/manifest.jsonl target=again val_share=0 test_share=0")
    [scored] = read_lines("rows.jsonl")
    assert scored["split"] == "test"
    assert "shard" not in scored
    for row in (scored, *read_lines("again/train.jsonl")):
        assert (row["village"], row["original_bytes"]) == ("Bokouélé", "many")
        assert (row["offset"], row["duration"]) == (1, 1)


@pytest.mark.parametrize("name", ["run/skipped.txt", "run/val.jsonl", "copy.pth"])
def test_training_refuses_to_replace_a_file_of_the_users(tiny, cloud, name):
    Path("run").mkdir()
    Path(name).write_text(MINE)
    keys = ["data.val_manifest=null"]
    if name == "copy.pth":
        keys += [*cloud.arguments(), "checkpointing.local_save_file=copy.pth"]
    assert Path(name).name in processes.run(*tiny, *keys, code=1).err
    assert Path(name).read_text() == MINE
