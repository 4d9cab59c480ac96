from pathlib import Path

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

from deepspeech_app.corpora.cues import read_cues
from deepspeech_app.corpora.subtitles import read_subtitles
from deepspeech_app.errors import UserError

FORMS = ["srt", "vtt", "ass"]


def clock(seconds, point):
    return f"00:{int(seconds // 60):02d}:{seconds % 60:06.3f}".replace(".", point)


def file_text(cues, form, between="\n\n"):
    if form == "ass":
        lines = ["[Script Info]", "ScriptType: v4.00+", "[Events]"]
        for start, end, text in cues:
            times = f"{clock(start, '.')[1:-1]},{clock(end, '.')[1:-1]}"
            lines.append(f"Dialogue: 0,{times},Default,,0,0,0,," + text.replace("\n", "\\N"))
        return "\n".join(lines)
    blocks = ["WEBVTT"] if form == "vtt" else []
    for number, (start, end, text) in enumerate(cues, 1):
        name, point = ("", ".") if form == "vtt" else (f"{number}\n", ",")
        blocks.append(f"{name}{clock(start, point)} --> {clock(end, point)}\n{text}")
    return between.join(blocks) + "\n"


def read(content, form="srt"):
    soundfile.write("a.wav", np.zeros(80), 8000)
    Path(f"a.{form}").write_text(content)
    rows = read_subtitles(Path(f"a.{form}"), None)
    return [(row.offset, round(row.offset + row.duration, 3), row.text) for row in rows]


def in_turn(*texts):
    return [(2 * number, 2 * number + 2, text) for number, text in enumerate(texts)]


LINES = st.sampled_from(["1", "2", "1907", "NOTE well", "a --> b", "at 10:30:00.5 or 11:00:00.5"])
TEXTS = st.lists(LINES | st.text("abé 7", min_size=1).map(str.split).filter(bool).map(" ".join))


@pytest.mark.parametrize("form", FORMS)
@settings(max_examples=30)
@given(
    texts=st.lists(TEXTS.filter(bool).map("\n".join), min_size=1, max_size=5),
    between=st.sampled_from(["\n\n", "\n\n\n", "\n \n", "\n"]),
)
def test_every_line_of_every_cue_is_read(form, texts, between):
    cues = read_cues(Path(f"a.{form}"), file_text(in_turn(*texts), form, between))
    assert [(cue.start, cue.end, cue.text) for cue in cues] == in_turn(*texts)


@pytest.mark.parametrize("form", FORMS)
def test_a_last_line_that_is_a_number_is_speech(form):
    rows = read(file_text(in_turn("gate\n2", "3", "from\n8\n9"), form), form)
    assert rows == in_turn("gate 2", "3", "from 8 9")


@pytest.mark.filterwarnings("ignore:Failed to parse")
@pytest.mark.parametrize("form", FORMS)
@settings(max_examples=30)
@given(data=st.data())
def test_a_damaged_file_is_read_or_refused_by_name(form, data):
    text = file_text(in_turn("one\n2", "<i>three</i>", "four"), form)
    start = data.draw(st.integers(text.index("0:00"), len(text)))
    stop = start + data.draw(st.integers(0, 9))
    damaged = text[:start] + data.draw(st.text("\n:,->9 x", max_size=3)) + text[stop:]
    try:
        outcome = " ".join(cue.text for cue in read_cues(Path(f"a.{form}"), damaged))
    except UserError as error:
        outcome = str(error)
    assert any(word in outcome for word in ("one", "three", "four", f"a.{form} is a damaged"))


def test_a_cue_with_bad_times_is_named_and_joins_no_other(caplog):
    text = file_text(in_turn("one", "two", "three"), "srt").replace("--> 00:00:04", "--> 00:xx:04")
    assert read(text) == [(0, 2, "one"), (4, 6, "three")]
    assert "a.srt:6:" in caplog.text


def test_a_cue_that_starts_before_the_recording_counts_from_zero():
    assert read("1\n-00:00:00,400 --> 00:00:01,5\none\n") == [(0, 1.5, "one")]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("ฉันชอบ\nกินข้าว", "ฉันชอบกินข้าว"),
        ("ខ្ញុំ\nស្រលាញ់", "ខ្ញុំស្រលាញ់"),
        ("今天。\n「明天」", "今天。「明天」"),
        ("それは2020\n年です", "それは2020年です"),
        ("是20\n30年", "是20 30年"),
        ("ฉันชอบ\nPython", "ฉันชอบ Python"),
        ("오늘\n날씨", "오늘 날씨"),
    ],
)
def test_lines_are_joined_as_their_script_is_written(lines, expected, form):
    assert read(file_text(in_turn(lines), form), form) == in_turn(expected)


SPOKEN = ["we went", "to the sea", "to the sea", "1999", "and back"]


@pytest.mark.parametrize(("form", "empty"), [("vtt", " "), ("srt", " "), ("srt", ""), ("ass", "")])
def test_automatic_captions_give_each_line_once_at_its_time(form, empty):
    cues = []
    for (start, end, line), top in zip(in_turn(*SPOKEN), [empty, *SPOKEN], strict=False):
        timed = line.replace(" ", f"<{clock(start + 1, '.')}><c> </c>") if form == "vtt" else line
        cues += [(start, end - 0.01, f"{top}\n{timed}"), (end - 0.01, end, f"{line}\n{empty}")]
    assert read(file_text(cues, form), form) == in_turn(*SPOKEN)


@pytest.mark.parametrize("edited", range(3))
def test_a_rolling_line_is_kept_once_if_one_of_its_copies_was_corrected(edited):
    copies = ["we went to the see"] * 3
    copies[edited] = "We went to the sea."
    cues = [(0, 1.99, copies[0]), (1.99, 2, copies[1]), (2, 4, f"{copies[2]}\nand back")]
    assert read(file_text(cues, "srt")) == in_turn(copies[0], "and back")


def test_quick_words_and_speakers_who_overlap_keep_their_cues():
    quick = [(0, 0.04, "a"), (0.04, 0.08, "an"), (0.08, 0.12, "ant")]
    overlapping = [(1, 3.5, "b"), (3, 5.5, "c"), (5, 7.5, "d"), (7, 9, "e")]
    assert read(file_text(quick + overlapping, "srt")) == quick + overlapping


@pytest.mark.parametrize("rows", [2, 3, 4])
def test_captions_that_roll_up_give_each_line_once(rows):
    screens = ["\n".join(SPOKEN[: n + 1][-rows:]) for n in range(len(SPOKEN))]
    assert read(file_text(in_turn(*screens), "srt")) == in_turn(*SPOKEN)


@pytest.mark.parametrize(
    ("shown", "expected"),
    [
        (
            ["a", "a b", "a b\nc", "a b\nc d", "c d\ne"],
            [(0, 4, "a b"), (4, 8, "c d"), (8, 10, "e")],
        ),
        (["我", "我们", "我们走", "好"], [(0, 6, "我们走"), (6, 8, "好")]),
        (["a b c d", "b c d e", "c d e f"], in_turn("a b c d", "e", "f")),
        (["<u>a</u> b", "a <u>b</u>", "<u>c</u> d", "c <u>d</u>"], [(0, 4, "a b"), (4, 8, "c d")]),
        (["a", "a\n[Music]", "[Music]\nb"], [(0, 2, "a"), (4, 6, "b")]),
        (["a", "a\nb", "b\nc", " \nc", "c\nd"], in_turn("a", "b", "c", "c", "d")),
        ([*"vwxyz", "z\na", "a\nb"], in_turn(*"vwxyzab")),
    ],
    ids=["grows", "unspaced", "slides", "highlights", "sound", "cleared", "in part"],
)
def test_other_ways_of_rolling_give_each_word_once(shown, expected):
    assert read(file_text(in_turn(*shown), "srt")) == expected


def test_a_line_that_stays_on_the_screen_ends_where_the_next_is_spoken():
    cues = [(0, 4, "a"), (2, 6, "b"), (4, 8, "c"), (6, 8, "d")]
    assert read(file_text(cues, "srt")) == in_turn(*"abcd")


@pytest.mark.parametrize(
    "texts",
    [
        ["No.", "No.", "No.", "No."],
        ["Go", "Go home", "Why?", "Now", "Now\nplease", "Fine"],
        ["Row the boat\ndown the stream", "down the stream\nwe go"],
    ],
)
def test_what_people_repeat_is_kept(texts):
    expected = in_turn(*(text.replace("\n", " ") for text in texts))
    assert read(file_text(in_turn(*texts), "srt")) == expected


def test_an_ass_file_gives_its_speakers_and_yields_to_an_srt_file():
    text = file_text(in_turn("{\\i1}one,\\htwo", "unsaid", "{\\p1}m 0 0 l 9 9"), "ass")
    text = text.replace("Default,,", "Default,Ana,").replace(
        "Dialogue: 0,0:00:02", "Comment: 0,0:00:02"
    )
    read(text, "ass")
    assert [(row.text, row.speaker) for row in read_subtitles(Path(), None)] == [
        ("one, two", "Ana")
    ]
    Path("a.srt").write_text(file_text(in_turn("three"), "srt"))
    assert [row.text for row in read_subtitles(Path(), None)] == ["three"]


def spoken(*texts):
    read(file_text(in_turn(*texts), "srt"))
    return [(row.text, row.speaker) for row in read_subtitles(Path("a.srt"), None)]


@pytest.mark.parametrize(
    ("cue", "text", "speaker"),
    [
        ("ANA: Hello (laughs), Bo.", "Hello, Bo.", "ANA"),
        ("- DR. O'NEIL (on the phone):\nYes?", "Yes?", "DR. O'NEIL"),
        ("(sighs) MAN #2: No.", "No.", "MAN #2"),
        (">> ИВАН: Да.", "Да.", "ИВАН"),
        ("ANA:Yes.\nANA: Sure.", "Yes. Sure.", "ANA"),
        ("ANA: yes\nBO: no", "yes no", None),
        ("Ready?\nBO: No.", "Ready? No.", None),
        ("- ANA: Ready?\n- No.", "Ready? No.", None),
        ("- (gasps)\n- BO: No.", "No.", "BO"),
        ("(a door opens and\nthen slams shut) Who is it?", "Who is it?", None),
        ("そう\uff08笑\uff09ですね", "そうですね", None),
    ],
)
def test_sounds_and_labels_are_left_out_and_a_lone_label_is_the_speaker(cue, text, speaker):
    assert spoken(cue, "(applause)", "That is all.") == [(text, speaker), ("That is all.", None)]


@pytest.mark.parametrize(
    "cue",
    [
        "Note: bring a coat.",
        "10:30 is late.",
        "BBC 10:30 news",
        "OK: let us go.",
        "I SAID: GET OUT!",
        "I asked the\nFBI: they said no.",
        "A:ba ko",
        "Call (555) 0100.",
        "Bring your friend(s).",
        "It was (as far as I know) his.",
    ],
)
def test_speech_that_looks_like_a_label_or_a_sound_stays(cue):
    other = "That is all that there was to say."
    assert spoken(cue, other) == [(cue.replace("\n", " "), None), (other, None)]


def test_in_a_file_of_capitals_a_label_must_recur_or_follow_a_speakers_mark():
    cues = "LISTEN: GO.", ">> BO: WHY? (SIGHS)", "ANA: ONE.", "ANA: TWO.", "ANA: AT 10:30."
    assert spoken(*cues) == [
        ("LISTEN: GO.", None),
        ("WHY?", "BO"),
        ("ONE.", "ANA"),
        ("TWO.", "ANA"),
        ("AT 10:30.", "ANA"),
    ]
