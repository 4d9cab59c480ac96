from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from pympi import Elan

from deepspeech_app.clip import Clip
from deepspeech_app.corpora.annotation_writers import eaf_text
from deepspeech_app.corpora.annotations import read_elan, read_textgrid
from deepspeech_app.corpora.textgrid import interval_tiers
from deepspeech_app.errors import UserError


def record(name="a.wav"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(name, np.zeros(80), 8000)


def grid_text(intervals, is_long, point="H"):
    """A point tier, and then an interval tier."""

    def quoted(text):
        return '"' + text.replace('"', '""') + '"'

    limits = [("xmin =", "-1e-3"), ("xmax =", 99)]
    values = [*limits, ("tiers?", "<exists>"), ("size =", 2)]
    values += [("item []:\nitem [1]:\nclass =", '"TextTier"'), ("name =", '"tones"'), *limits]
    values += [("points: size =", 1), ("points [1]:\nnumber =", "5E-1"), ("mark =", quoted(point))]
    values += [("item [2]:\nclass =", '"IntervalTier"'), ("name =", '"said"'), *limits]
    values.append(("intervals: size =", len(intervals)))
    for number, (start, end, text) in enumerate(intervals, 1):
        values += [(f"intervals [{number}]:\nxmin =", start), ("xmax =", end)]
        values.append(("text =", quoted(text)))
    lines = [f"{label} {value} " if is_long else str(value) for label, value in values]
    return "\n".join(['File type = "ooTextFile"', 'Object class = "TextGrid"', "", *lines, ""])


def grid_rows(text):
    record()
    Path("a.TextGrid").write_text(text)
    return [(row.offset, row.duration, row.text) for row in read_textgrid(Path("a.TextGrid"), [])]


TIMES = st.floats(allow_nan=False, allow_infinity=False)
PIECES = ['"', "\n", " ", "!", "text = ", "item [2]:", '"IntervalTier"', "<absent>", "-1", "ŋ"]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=6).map("".join)


@given(st.lists(st.tuples(TIMES, TIMES, TEXTS), max_size=4), st.booleans(), TEXTS)
def test_any_times_and_texts_are_read_from_both_forms(intervals, is_long, point):
    assert interval_tiers(Path("a"), grid_text(intervals, is_long, point)) == [("said", intervals)]


@pytest.mark.parametrize("is_long", [True, False])
def test_a_textgrid_that_is_cut_anywhere_is_refused_by_line(is_long):
    text = grid_text([(0, 1.5, "one"), (1.5, 2, "two")], is_long).rstrip()
    for length in range(30, len(text)):
        with pytest.raises(UserError, match=r"a:\d+: the TextGrid is damaged"):
            interval_tiers(Path("a"), text[:length])


@pytest.mark.parametrize("is_long", [True, False])
def test_negative_times_and_exponents(is_long, caplog):
    intervals = [
        (-9, 0.5, "lost"),
        (-1, -0.25, "gone"),
        (-0.25, "1.5e+0", "one"),
        ("2E0", 3, "two"),
    ]
    assert grid_rows(grid_text(intervals, is_long)) == [(0, 1.5, "one"), (2, 1, "two")]
    assert "'lost'" in caplog.text
    assert "'gone'" in caplog.text


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("xmax = 1.5", "xmax = 1,5", ":{line}: .* 1,5 stands in place of a number"),
        ("intervals: size = 2", "intervals: size = 1", "more tiers or intervals"),
        ('"TextGrid"', '"Pitch 1"', "holds a Pitch"),
    ],
)
def test_a_fault_in_a_textgrid_is_named(old, new, message):
    text = grid_text([(0, 1.5, "one"), (1.5, 2, "two")], is_long=True)
    line = text[: text.index(old)].count("\n") + 1
    with pytest.raises(UserError, match=message.format(line=line)):
        grid_rows(text.replace(old, new))


def test_comments_undoubled_quotes_and_line_breaks_in_a_textgrid():
    text = grid_text([(0, 1, "one"), (1, 2, "ฉันชอบ\nกินข้าว")], is_long=True)
    text = text.replace('"one"', '"say "one" now" ! take 2').replace("xmax = 1", "xmax=1")
    assert grid_rows(text) == [(0, 1, 'say "one" now'), (1, 1, "ฉันชอบกินข้าว")]


def subdivided(is_timed):
    """Two sentences. Words divide them, morphemes divide the words, and each has a gloss."""
    eaf = Elan.Eaf()
    for name in ("sentences", "words", "morphemes", "glosses"):
        eaf.add_tier(name)
    sentences = eaf.tiers["sentences"][0]
    timed_words, words = eaf.tiers["words"][:2]
    for n, sentence in enumerate([["ab", "cd", "ef"], ["gh", "ij"]]):
        slots = [f"ts{n + 1}{place}" for place in range(len(sentence) + 1)]
        eaf.timeslots |= dict.fromkeys(slots) | {slots[0]: 2000 * n, slots[-1]: 2000 * n + 1000}
        sentences[f"s{n}"] = (slots[0], slots[-1], " ".join(sentence), None)
        for place, word in enumerate(sentence):
            key = f"w{n}{place}"
            if is_timed:
                timed_words[key] = (slots[place], slots[place + 1], word, None)
            else:
                words[key] = (f"s{n}", word, f"w{n}{place - 1}" if place else None, None)
            for part, letter in enumerate(word):
                previous = f"{key}0" if part else None
                eaf.tiers["morphemes"][1][f"{key}{part}"] = (key, letter, previous, None)
                eaf.tiers["glosses"][1][f"g{key}{part}"] = (
                    f"{key}{part}",
                    letter.upper(),
                    None,
                    None,
                )
    return eaf


def elan_rows(eaf, tier, shuffle=None):
    record()
    Path("a.eaf").unlink(missing_ok=True)
    eaf.to_file("a.eaf")
    if shuffle:
        tree = ElementTree.parse("a.eaf")
        for element in tree.iter("TIER"):
            annotations = list(element)
            shuffle(annotations)
            element[:] = annotations
        tree.write("a.eaf")
    return [(row.offset, row.duration, row.text) for row in read_elan(Path("a.eaf"), [tier])]


@pytest.mark.parametrize("is_timed", [False, True])
@pytest.mark.parametrize(
    ("tier", "first", "second"),
    [
        ("words", "ab cd ef", "gh ij"),
        ("morphemes", "a b c d e f", "g h i j"),
        ("glosses", "A B C D E F", "G H I J"),
    ],
)
def test_elans_subdivisions_are_in_spoken_order_however_they_are_stored(
    is_timed, tier, first, second
):
    for seed in range(8):
        rows = elan_rows(subdivided(is_timed), tier, np.random.default_rng(seed).shuffle)
        assert rows == [(0, 1, first), (2, 1, second)]


def test_words_that_follow_each_other_in_a_circle_are_refused():
    eaf = subdivided(is_timed=False)
    eaf.tiers["words"][1]["w00"] = ("s0", "ab", "w02", None)
    with pytest.raises(UserError, match=r"a\.eaf is a damaged ELAN file.*circle"):
        elan_rows(eaf, "words")


def test_a_word_whose_predecessor_was_deleted_is_kept():
    eaf = subdivided(is_timed=False)
    eaf.tiers["words"][1]["w02"] = ("s0", "ef", "w99", None)
    assert elan_rows(eaf, "words")[0] == (0, 1, "ab cd ef")


@pytest.mark.parametrize("name", ["a b.wav", "50%20 #1?.wav", "é & <ŋ>.wav"])
def test_a_media_address_is_written_without_escapes_as_elan_reads_it(name):
    root = ElementTree.fromstring(eaf_text([], f"sound/{name}", Path("out")))
    media = root.find("HEADER/MEDIA_DESCRIPTOR").attrib
    assert media["MEDIA_URL"] == f"file://{Path.cwd()}/sound/{name}"
    assert media["RELATIVE_MEDIA_URL"] == f"../sound/{name}"


@pytest.mark.parametrize(
    ("address", "name"),
    [
        ("file://HERE/far/b c#1.wav", "b c#1.wav"),
        ("file://HERE/far/b%20c.wav", "b%20c.wav"),
        ("file://localhostHERE/far/b%20%C3%A9.wav", "b é.wav"),
        ("file:HERE/far/b c.wav", "b c.wav"),
        ("file:/../far/b c.wav", "b c.wav"),
        ("..\\far\\b c.wav", "b c.wav"),
    ],
)
def test_a_media_address_is_followed_in_each_spelling(address, name):
    for each in (name, "b c.wav"):
        record(f"far/{each}")
    eaf = subdivided(is_timed=False)
    eaf.add_linked_file(address.replace("HERE", str(Path.cwd())), mimetype="audio/x-wav")
    Path("in").mkdir()
    eaf.to_file("in/a.eaf")
    found = {Path(row.path).resolve() for row in read_elan(Path("in"), ["words"])}
    assert found == {Path("far", name).resolve()}


def test_a_segment_is_named_by_its_time_and_a_row_with_no_time_by_its_line():
    row = Clip("a.wav", manifest="story.eaf", line=3)
    assert row._replace(offset=1.5).where == "story.eaf, the segment at 1.50 s"
    assert row.where == "story.eaf:3"
