import logging
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from praatio import textgrid
from pympi import Elan

from deepspeech_app.clip import Clip
from deepspeech_app.corpora.annotation_writers import eaf_text, textgrid_text
from deepspeech_app.corpora.annotations import read_elan, read_textgrid
from deepspeech_app.corpora.timed_clip import timed_clip
from deepspeech_app.decoding.transcript import Span
from deepspeech_app.inference.segments import cut_at_pauses
from tests.support import tones


def words_of(timings, text="a"):
    words = []
    time = 0.0
    for pause, length in timings:
        words.append(Span(text, time + pause, time := time + pause + length, 1))
    return words


@given(st.lists(st.tuples(st.floats(0, 1), st.floats(0.1, 0.9)), max_size=80), st.floats(2, 20))
def test_rows_hold_each_word_once_and_are_short_enough(timings, limit):
    words = words_of(timings)
    rows = [words[part] for part in cut_at_pauses(words, limit)]
    assert [word for row in rows for word in row] == words
    assert all(row[-1].end - row[0].start <= limit for row in rows)


def test_a_row_that_is_too_long_is_cut_at_its_longest_pause_or_a_full_stop():
    words = words_of([(0, 1)] * 4 + [(0.2, 1)] + [(0, 1)] * 5)
    assert cut_at_pauses(words, 8) == [slice(0, 4), slice(4, 10)]
    words[5] = Span("end.", words[5].start, words[5].end, 1)
    assert cut_at_pauses(words, 8) == [slice(0, 6), slice(6, 10)]


AWKWARD = ['item [laughs] "so"', "intervals [1]:", "<a>&amp;", 'text = ""', "a@b - c", "שלום", "é"]
TEXTS = st.sampled_from(AWKWARD) | st.text(st.characters(categories="LMNPS"), min_size=1)
ROWS = st.tuples(
    st.integers(0, 5000),
    st.integers(1, 900),
    TEXTS,
    st.none() | st.sampled_from(["Ana", "a@b - c", 'B "o"']),
    st.sampled_from([None, 0, 1]),
)


@pytest.mark.parametrize("suffix", ["eaf", "TextGrid"])
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(rows=st.lists(ROWS, min_size=1, max_size=8, unique=True))
def test_what_is_written_reads_back_with_the_same_rows(suffix, rows, caplog):
    tones.record("a b.wav", ["a"])
    timed = []
    for start, length, text, speaker, channel in rows:
        times = start / 1000, (start + length) / 1000
        source = Clip("a b.wav", speaker=speaker, channel=channel)
        timed.append(timed_clip(source, Span(text, *times, 0.5), [Span(text, *times, 1)]))
    is_elan = suffix == "eaf"
    path = Path(f"a b.{suffix}")
    path.write_text(eaf_text(timed, "a b.wav", Path()) if is_elan else textgrid_text(timed, 6))
    with caplog.at_level(logging.WARNING):
        found = list((read_elan if is_elan else read_textgrid)(path, []))
    assert {
        (round(u.offset * 1000), round(u.duration * 1000), u.text, u.speaker, u.channel)
        for u in found
    } == set(rows)
    assert {Path(u.path).name for u in found} == {"a b.wav"}


@pytest.mark.parametrize("suffix", ["eaf", "TextGrid"])
def test_the_written_tier_reads_back_with_its_speaker_and_channel(suffix):
    tones.record("a.wav", ["a"])
    source = Clip("a.wav", speaker="Ana", channel=1)
    rows = [timed_clip(source, Span("hi", 0, 1, 1), [], written="hi [waves]")]
    path = Path(f"a.{suffix}")
    path.write_text(eaf_text(rows, "a.wav", Path()) if suffix == "eaf" else textgrid_text(rows, 1))
    [clip] = (read_elan if suffix == "eaf" else read_textgrid)(path, ["written"])
    assert (clip.text, clip.speaker, clip.channel) == ("hi [waves]", "Ana", 1)


def test_other_libraries_find_the_tiers_and_the_link():
    words = Span("Hi", 1.1, 1.4, 1), Span("there.", 1.5, 1.9, 1)
    rows = [timed_clip(Clip("sound/a.wav"), Span("Hi there.", 1, 2, 0.876), words)]
    Path("a.eaf").write_text(eaf_text(rows, "sound/a.wav", Path("out")))
    eaf = Elan.Eaf("a.eaf")
    assert eaf.get_annotation_data_for_tier("words") == [(1100, 1400, "Hi"), (1500, 1900, "there.")]
    assert eaf.get_annotation_data_for_tier("confidence") == [(1000, 2000, "0.88", "Hi there.")]
    assert eaf.media_descriptors[0]["RELATIVE_MEDIA_URL"] == "../sound/a.wav"
    assert eaf.media_descriptors[0]["MEDIA_URL"] == Path("sound/a.wav").absolute().as_uri()
    Path("a.TextGrid").write_text(textgrid_text(rows, 3))
    grid = textgrid.openTextgrid("a.TextGrid", includeEmptyIntervals=True)
    assert grid.tierNames == ("utterances", "words", "confidence")
    entries = [tuple(entry) for entry in grid.getTier("utterances").entries]
    assert entries == [(0, 1, ""), (1, 2, "Hi there."), (2, 3, "")]
