import csv
import datetime
import io
import json
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pyarrow
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st
from odf import opendocument, table, text
from pyarrow import parquet

from deepspeech_app.audio.decode import read_audio
from deepspeech_app.data.clips import check_no_outage, load_clips
from deepspeech_app.data.fingerprints import restore_rows, take_fingerprint, upgraded
from deepspeech_app.data.manifests.files import read_manifest
from deepspeech_app.data.manifests.row import Reading
from deepspeech_app.data.screening import warn_of_duplicates
from deepspeech_app.errors import DataOutageError, UserError
from tests.support.media import speech_like

SOUND = speech_like(1, 16_000)


def read(content=None, name="m"):
    """The rows, and the warnings as one text."""
    if content is not None:
        Path(name).write_text(content)
    warnings = []
    return list(read_manifest(name, Reading(name, warnings.append))), "\n".join(warnings)


def save_xlsx(rows, **more_sheets):
    book = openpyxl.Workbook()
    for name, cells in ({"Sheet": rows} | more_sheets).items():
        sheet = book.active if name == "Sheet" else book.create_sheet(name)
        for row in cells:
            sheet.append(row)
    book.save("m.xlsx")
    return "m.xlsx"


def save_ods(rows):
    book, sheet = opendocument.OpenDocumentSpreadsheet(), table.Table(name="Sheet")
    for row in rows:
        sheet.addElement(line := table.TableRow())
        for value in row:
            kind = {} if isinstance(value, str) else {"valuetype": "float", "value": value}
            line.addElement(cell := table.TableCell(**kind or {"valuetype": "string"}))
            cell.addElement(text.P(text=str(value)))
    book.spreadsheet.addElement(sheet)
    book.save("m.ods")
    return "m.ods"


def entries(rows):
    return [dict(zip(rows[0], row, strict=True)) for row in rows[1:]]


def save_parquet(rows):
    parquet.write_table(pyarrow.Table.from_pylist(entries(rows)), "m.parquet")
    return "m.parquet"


def save_json_lines(rows):
    Path("m.jsonl").write_text("".join(json.dumps(entry) + "\n" for entry in entries(rows)))
    return "m.jsonl"


def save_csv(rows):
    with open("m.csv", "w", newline="") as file:
        csv.writer(file).writerows(rows)
    return "m.csv"


words = st.text("abéŋ世1,;|\"'<&", min_size=1, max_size=5)
any_row = st.tuples(
    words.map("{}.wav".format),
    st.lists(words, min_size=1, max_size=3).map(" ".join),
    st.integers(0, 10**7).map(lambda ms: ms / 1000),
    st.integers(1, 10**5).map(lambda ms: ms / 1000),
    st.integers(0, 3),
    words,
)


@pytest.mark.parametrize("save", [save_xlsx, save_ods, save_parquet, save_json_lines, save_csv])
@settings(max_examples=10)
@given(st.lists(any_row, min_size=1, max_size=20))
def test_rows_read_back_the_same_from_every_form(save, rows):
    found, warnings = read(
        name=save([("audio", "text", "offset", "duration", "channel", "speaker"), *rows])
    )
    assert [(r.path, r.text, r.offset, r.duration, r.channel, r.speaker) for r in found] == rows
    assert not warnings


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("Begin Time,End Time,Duration", "61.5,63.5,2"),
        ("Begin Time - msec,End Time - msec", "61500,63500"),
        (
            "Begin Time - hh:mm:ss.ms,Begin Time - ss.msec,End Time - ss.msec",
            "00:01:01.500,61.5,63.5",
        ),
        ("tmin,tmax", "61.5,63.5"),
        ("onset,offset", "61.5,63.5"),
        ("begin_time,offset,duration", "7,61.5,2"),
    ],
)
def test_other_tools_names_for_times_are_understood(header, cells):
    [row], warnings = read(f"file,text,{header}\na.wav,x,{cells}")
    assert (row.offset, row.duration, warnings) == (61.5, 2, "")


def test_times_with_thousands_marks():
    rows, warnings = read("file;text;start;end\na.wav;x;1,000.5;1.002,5\nb.wav;x;0;1 000,5")
    assert [(row.offset, row.duration) for row in rows] == [(1000.5, 2), (0, 1000.5)]
    assert not warnings


@pytest.mark.parametrize(
    ("header", "cells", "problem"),
    [
        ("start,end", ",4", 'its "start" is empty'),
        ("start,duration", ",2", "it has no start"),
        ("start,end", ",", "it has no start"),
        ("start,end", "2,", "it has no end"),
        ("start,duration", "2,", "it has no end"),
    ],
)
def test_an_empty_time_in_a_list_of_segments_is_reported_by_line(header, cells, problem):
    rows, _ = read(f"file,text,{header}\na.wav,x,{cells}\na.wav,y,5,6\nb.wav,a whole file,,")
    assert [row.line for row in rows if row.problem] == [2]
    assert problem in rows[0].problem


def test_a_time_that_is_not_understood_is_named():
    assert 'm:1: "segStart" looks like a time' in read("file,text,segStart,gender\na.wav,x,1,f")[1]
    assert read('{"audio": "a.wav", "text": "x", "t0": 1}\n' * 2)[1].count('"t0" looks like') == 1
    assert not read("file,text,gender,accent\na.wav,x,f,none")[1]
    with pytest.raises(UserError, match='"from" may be the start'):
        read("file,text,from,end\na.wav,x,1,2")


def test_a_channel_is_checked_and_heard_alone():
    soundfile.write("a.wav", np.stack([SOUND, SOUND[::-1], 0 * SOUND], 1), 16_000, "FLOAT")
    Path("m").write_text("file,text,channel\n" + "".join(f"a.wav,x,{c}\n" for c in "0B23?"))
    found = load_clips(["m"])
    warn_of_duplicates(found, found.usable())
    np.testing.assert_array_equal(read_audio(found.clip(1), 16_000), SOUND[::-1])
    assert not found.warnings
    assert found.problems[2] == "a.wav is silent on channel 2"
    assert "has no channel 3" in found.problems[3]
    assert "not a number from 0" in found.problems[4]


def test_an_unpaired_quote_swallows_no_row_of_common_voice():
    texts = ["a", '"b', "c", "d", 'e"', "f"]
    lines = [f"someone\t{number}\t{each}\t2\n" for number, each in enumerate(texts)]
    rows, _ = read("client_id\tpath\tsentence\tup_votes\n" + "".join(lines))
    assert [row.text for row in rows] == texts


def test_every_line_is_a_row_or_is_named():
    rows, warnings = read('Recordings\nDatei,Satz\n0.wva,yes\n1.wav,"no\nway"\n')
    assert [(row.line, row.path) for row in rows] == [(3, "0.wva"), (4, "1.wav")]
    assert "m:1: 'Recordings' is taken for a title" in warnings
    assert "m:2: 'Datei Satz' is taken for a title" in warnings
    assert "lines 4 to 5 one row" in warnings


def test_a_run_that_began_without_a_mistyped_first_row_is_told_to_delete_it():
    soundfile.write("1.wav", SOUND, 16_000)
    Path("m").write_text("1.wav,no\n")
    stored = take_fingerprint(load_clips(["m"]))
    Path("m").write_text("0.wva,yes\n1.wav,no\n")
    assert load_clips(["m"]).problems == {0: "0.wva does not exist"}
    with pytest.raises(UserError, match=r"delete the rows that are new\. The first is m:1\."):
        restore_rows(load_clips(["m"], stored=stored), stored)


def test_a_file_that_comes_or_goes_during_the_check_is_an_outage_and_no_bad_row():
    soundfile.write("1.wav", SOUND, 16_000)
    Path("m").write_text("1.wav,no\n2.wav,yes\n")
    found = load_clips(["m"])
    check_no_outage(found)
    Path("1.wav").rename("2.wav")
    with pytest.raises(DataOutageError, match=r"m:2: 2\.wav comes and goes"):
        check_no_outage(found)
    Path("2.wav").unlink()
    with pytest.raises(DataOutageError, match=r"m:1: 1\.wav comes and goes"):
        check_no_outage(found)


def test_an_old_run_that_read_an_escaping_apostrophe_as_text_resumes():
    soundfile.write("a.wav", SOUND, 16_000)
    Path("m").write_text("audio,text\na.wav,'-go\n")
    stored = take_fingerprint(load_clips(["m"]))
    stored[0, 1] = Path("a.wav").stat().st_size  # a checksum of format version 2
    Path("m").write_text("audio,text,wer\na.wav,'-go,0\n")
    resumed = load_clips(["m"], stored=stored)
    restore_rows(resumed, upgraded(stored, resumed))
    assert list(resumed.texts) == ["-go"]


@pytest.mark.parametrize("header", ["", "audio,text\n"])
@pytest.mark.parametrize(
    "texts", [["open notes.txt"], ["open a.txt", "yes", "no"], ["yes", "readme.txt"]]
)
def test_a_transcript_may_end_in_txt(header, texts):
    rows, _ = read(header + "".join(f"{number}.wav,{each}\n" for number, each in enumerate(texts)))
    assert [row.text for row in rows] == texts


@pytest.mark.parametrize("name", ["my clip.txt", "texts/an other.txt", "other.txt"])
def test_a_missing_transcript_file_is_not_taken_for_text(name):
    assert "does not exist" in read(f"audio,text\nmy clip.wav,{name}")[0][0].problem


@pytest.mark.parametrize(
    ("suffix", "texts"), [("wrd", "HI YOU\nNO\n"), ("ltr", "H I | Y O U |\nN O |\n")]
)
def test_fairseqs_manifest_is_read_with_the_text_beside_it(suffix, texts):
    Path("root").mkdir()
    with pytest.raises(UserError, match=r"needs its \.wrd or \.ltr"):
        read("root\na.wav\t100\nb.wav\t200\n", "train.tsv")
    Path(f"train.{suffix}").write_text(texts)
    rows, _ = read(name="train.tsv")
    assert [(row.line, row.path, row.text) for row in rows] == [
        (2, "root/a.wav", "HI YOU"),
        (3, "root/b.wav", "NO"),
    ]
    with pytest.raises(UserError, match=r"lists 1 recordings, but train.... has 2 lines"):
        read("root\na.wav\t100\n", "train.tsv")


def test_a_workbooks_numbers_times_and_dates():
    time, date = datetime.time(0, 1, 1, 500_000), datetime.date(2020, 3, 4)
    cells = [
        ["Session 1"],
        [],
        [None, "File", "Text", "Start"],
        [None, "a.wav", 42, time],
        [None, "b.wav", date, 1],
    ]
    (first, second), warnings = read(name=save_xlsx(cells, Notes=[["call Ana"]]))
    assert (first.line, first.text, first.offset) == (4, "42", 61.5)
    assert 'has made a date of "Text"' in second.problem
    assert "and not 'Notes'" in warnings


def test_one_of_several_sheets_must_be_named():
    save_xlsx([["audio", "text"], ["a.wav", "x"]], Test=[["audio", "text"], ["b.wav", "y"]])
    with pytest.raises(UserError, match=r"'Sheet', 'Test' all list recordings.*m.xlsx#Sheet"):
        read(name="m.xlsx")
    assert [row.text for row in read(name="m.xlsx#Test")[0]] == ["y"]


@pytest.mark.parametrize("corner", [b"XFD1048576", b"ZZ100000"])
def test_a_small_workbook_of_very_many_cells_is_refused(corner):
    save_xlsx([["audio", "text"], ["a.wav", "x"]])
    with zipfile.ZipFile("m.xlsx") as old, zipfile.ZipFile("huge.xlsx", "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b'r="B2"', b'r="%s"' % corner))
    with pytest.raises(UserError, match=r"huge\.xlsx needs over 1 GB"):
        read(name="huge.xlsx")


def test_parquet_with_the_audio_inside():
    soundfile.write(data := io.BytesIO(), SOUND, 16_000, "FLOAT", format="WAV")
    clips = [{"bytes": data.getvalue(), "path": "../../a.wav"}, {"bytes": None, "path": "gone.wav"}]
    header = ("file", "audio", "text", "begin_time", "end_time", "speaker_id")
    found = load_clips([save_parquet([header, *(("x", c, "hi", 70.0, 71.0, 7) for c in clips)])])
    np.testing.assert_array_equal(read_audio(found.clip(0), 16_000), SOUND)
    assert found.problems == {1: "gone.wav does not exist"}
    assert found.unused_columns == ["file", "begin_time", "end_time"]
    Path("cut").write_bytes(Path("m.parquet").read_bytes()[:-9])
    with pytest.raises(UserError, match="cut is a damaged Parquet file"):
        read(name="cut")


def test_parquet_with_an_array_of_samples():
    audio = {"array": SOUND.tolist(), "sampling_rate": 16_000}
    found = load_clips([save_parquet([("audio", "sentence"), (audio, "hi")])])
    np.testing.assert_allclose(read_audio(found.clip(0), 16_000), SOUND, atol=1e-6)
