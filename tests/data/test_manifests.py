import csv
import io
import json
import re
import unicodedata
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from deepspeech_app.clip import Clip, Member
from deepspeech_app.data.manifests.files import read_manifest
from deepspeech_app.data.manifests.locating import locate
from deepspeech_app.data.strings import Strings
from deepspeech_app.data.table import ClipTable
from deepspeech_app.errors import UserError

ROWS = [("my clips/a, é.wav", 'she said "déjà vu"; twice, too', 1.5), ("b.wav", "007", 12.25)]


def table(rows=ROWS, header=("audio", "text", "duration"), **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n"} | dialect).writerows([header, *rows])
    return text.getvalue()


def read(content):
    Path("m").write_bytes(content if isinstance(content, bytes) else content.encode())
    return list(read_manifest("m"))


ENTRIES = [dict(zip(("audio_filepath", "text", "duration"), row, strict=True)) for row in ROWS]
JSON_LINES = "".join(json.dumps(entry, ensure_ascii=False) + "\n" for entry in ENTRIES)
FORMS = {
    "JSON Lines": JSON_LINES,
    "JSON list": json.dumps(ENTRIES, indent=2),
    "commas": table(),
    "tabs": table(delimiter="\t"),
    "pipes": table(delimiter="|"),
    "unquoted tabs": "path\tsentence\tlength\n" + "".join("{}\t{}\t{}\n".format(*r) for r in ROWS),
    "decimal commas": table([(*r[:2], str(r[2]).replace(".", ",")) for r in ROWS], delimiter=";"),
    "all quoted": table(quoting=csv.QUOTE_ALL),
    "other names": table(header=(" Audio File ", "TRANSCRIPT", "Duration (s)")),
    "milliseconds": table([(*r[:2], r[2] * 1000) for r in ROWS], ("wav", "text", "duration_ms")),
    "other order": table([("x", *r[::-1]) for r in ROWS], ("id", "duration", "text", "file")),
    "title": "sep=,\nRecordings, May\n,,\n" + table(),
    "blank rows": table().replace("\n", "\n,,\n\n"),
    "empty columns": table().replace("\n", ",,\n"),
    "joined": table(ROWS[:1]) + "\ufeff" + table(ROWS[1:]),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("encoding", "newline"),
    [
        ("utf-8", "\n"),
        ("utf-8-sig", "\r\n"),
        ("utf-16", "\r\n"),
        ("utf-32", "\r"),
        ("cp1252", "\r\n"),
    ],
)
def test_every_form_gives_the_same_rows(form, encoding, newline):
    rows = read(FORMS[form].replace("\n", newline).encode(encoding, "ignore"))
    assert [(row.path, row.text, row.duration) for row in rows] == ROWS


def test_the_predecessors_v2_and_v3_forms():
    Path("root").mkdir()
    Path("root/a, b.txt").write_text("HELLO\nTHERE\n", encoding="utf-16")
    sample = {"wav_path": "a, b.wav", "transcript_path": "a, b.txt"}
    forms = ["root/a, b.wav,root/a, b.txt\n", '"root/a, b.wav","root\\a, b.txt"']
    forms += [json.dumps({"root_path": "root", "samples": [sample]}, indent=n) for n in (None, 2)]
    for form in [*forms, "audio,transcript\n" + forms[1]]:
        assert [(row.path, row.text) for row in read(form)] == [("root/a, b.wav", "HELLO THERE")]


def test_segments_take_an_offset_or_a_start_and_an_end():
    [row] = read('{"audio_filepath": "a.wav", "text": "x", "offset": 61.5, "duration": 2}')
    [same] = read("file;text;start;end\na.wav;x;1:01,5;0:01:03.5")
    assert (row.offset, row.duration) == (same.offset, same.duration) == (61.5, 2)


def test_a_stray_quote_swallows_no_row_but_a_quoted_cell_may_span_lines():
    rows = read('path\ttext\na.wav\t"one\nb.wav\ttwo"\nc.wav\t"three\nfour"\n')
    assert [(r.line, r.text) for r in rows] == [(2, '"one'), (3, 'two"'), (4, "three\nfour")]


def test_backslashes_and_either_form_of_an_accent_find_the_file():
    Path("lists/clips").mkdir(parents=True)
    Path("lists/clips/é.wav").touch()
    typed = unicodedata.normalize("NFD", "clips\\é.wav")
    assert Path(locate(typed, "lists/m.csv")).samefile("lists/clips/é.wav")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("audio,sentence,transcript\na.wav,x,y", 'm:1: both "sentence" and "transcript"'),
        ("file,speaker\na.wav,ann", "m:1: cannot tell which columns"),
        ("a.wav,1.5,hello", "m:1: cannot tell which columns"),
        ("audio,text\na.wav,あいうえお、かきくけこ".encode("shift_jis"), "m is not UTF-8"),
        (b"PK\x03\x04", "damaged or locked workbook"),
        (b"\xfe\xffaudio,text\n", "m is not the text that its first bytes"),
        ("audio,text\na.wav," + "x" * 1_000_001, "m:2: the line is over 1,000,000"),
        ("[" * 100_000, "nested more than 100 deep"),
        ('{\n"samples": [\n{]', "m:3: this is not valid JSON"),
    ],
    ids=range(9),
)
def test_what_cannot_be_read_is_refused_with_its_cause(content, message):
    with pytest.raises(UserError, match=message):
        read(content)


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        ("audio,text\na.wav,one, two", "needs quotes"),
        ("audio,text,duration\na.wav,one,long", "not a number of seconds"),
        ("audio,text,start,end\na.wav,one,3,2", "ends at 2 s, before it starts at 3 s"),
        ("audio,transcript_path\na.wav,gone.txt", "gone.txt does not exist"),
        ('\n{"audio_filepath": "a.wav", "text": 7}', "is not text"),
        ('\n{"audio_filepath": "a.wav", "text": "", "duration": NaN}', "not a number"),
        ('\n{"audio_filepath": "a.wav", "text": "\\ud800"}', "broken character"),
        ('\n{"audio_filepath": "a.wav", "te', "not valid JSON"),
    ],
)
def test_a_bad_row_is_reported_on_its_line(content, problem):
    [row] = read(content)
    assert row.line == 2
    assert problem in row.problem


cells = st.text("ab é,;\t|\"'{[\n", max_size=12).map(str.strip)


@settings(max_examples=300)
@given(
    st.lists(st.tuples(cells.map(lambda name: f"{name}.wav"), cells), min_size=1, max_size=4),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_any_table_that_csv_writes_is_read_back(rows, delimiter, quoting):
    content = table(rows, ("audio", "text"), delimiter=delimiter, quoting=quoting)
    assert [(row.path, row.text) for row in read(content)] == rows


@pytest.mark.parametrize(
    "content",
    [
        f"audio,text,start\na.wav,x,{'9' * 900_000}x\n",
        '{"a": "' + "[" * 200 + '\\"' * 400_000 + "\n",
    ],
    ids=["digits", "quotes"],
)
def test_a_long_run_of_one_character_is_a_problem_and_not_hours_of_backtracking(content):
    [row] = read(content)
    assert row.problem


@settings(max_examples=300)
@given(
    st.sampled_from(list(FORMS.values())),
    st.integers(0, 200),
    st.integers(0, 9),
    st.binary(max_size=6),
)
def test_a_damaged_manifest_gives_rows_or_a_located_error(form, position, removed, added):
    data = form.encode()
    try:
        outcome = read(data[:position] + added + data[position + removed :])
    except UserError as error:
        outcome = str(error)
    if isinstance(outcome, str):
        assert re.match(r"m(:\d+:| is)", outcome)
    else:
        assert all(row.line > 0 and (row.problem or row.path) for row in outcome)


@pytest.mark.parametrize(
    ("content", "shown"),
    [
        (
            "audio,text\nb.wav,x\na.wav,привет".encode("cp1251"),
            "m:3 is read as Windows-1252: 'a.wav,ïð",
        ),
        (
            "audio,text\na.wav,é\n".encode() + b"b.wav,\xe9",
            "m:2 is read as Windows-1252: 'a.wav,Ã©'",
        ),
    ],
)
def test_a_file_that_is_not_utf8_gets_a_warning_that_shows_how_it_was_read(content, shown, caplog):
    read(content)
    assert shown in caplog.text


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("text", ["", "ŋ.wav,世界\n"])
def test_unicode_files_are_read_without_a_warning(encoding, text, caplog):
    assert [(r.path, r.text) for r in read(text.encode(encoding))] == [("ŋ.wav", "世界")] * bool(
        text
    )
    assert not caplog.text


@given(st.lists(st.text(st.characters(codec=None))), st.data())
def test_a_column_of_strings_acts_as_their_list(texts, data):
    column, part = Strings(), data.draw(st.slices(len(texts)))
    for text in texts:
        column.append(text)
    assert (list(column), column[part]) == (texts, texts[part])
    assert [column[row] for row in range(-len(texts), len(texts))] == texts * 2


def test_a_table_gives_each_clip_back_whole():
    listed = Clip("a.wav", manifest="m", line=1)
    clips = [
        listed._replace(offset=0.0, duration=1.5, channel=0, text="é", speaker="Ana", split="dev"),
        listed._replace(digest=7, member=Member("shard", 512, 9, 3), is_draft=True),
        listed._replace(own_columns={"village": "Bokouélé"}),
        listed._replace(problem="it names no audio file"),
    ]
    stored = ClipTable(clips)
    assert [stored.clip(row) for row in range(len(stored))] == clips
