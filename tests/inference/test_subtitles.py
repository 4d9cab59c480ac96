import unicodedata
from itertools import pairwise

import pysubs2
import pytest
import regex
from hypothesis import given, settings
from hypothesis import strategies as st

from deepspeech_app.clip import Clip
from deepspeech_app.corpora.subtitle_writers import aligned_subtitles, subtitles
from deepspeech_app.corpora.timed_clip import timed_clip
from deepspeech_app.decoding.transcript import Span, Transcript
from deepspeech_app.text.spelling import word_ranges


def cues_of(text):
    return [(c.start / 1000, c.end / 1000, c.text) for c in pysubs2.SSAFile.from_string(text)]


def heard(text, frames_each=1):
    """A character every `frames_each` frames of 20 ms."""
    tokens = [(n, n * frames_each, n * frames_each + 1, 1.0) for n in range(len(text))]
    return Transcript(text, 0.0, tokens, list(text), 0.02)


def row(text, untimed=(), seconds_each=0.4):
    found = [text[a:b] for a, b in word_ranges(text) if text[a:b] not in untimed]
    words = [
        Span(word, 1 + n * seconds_each, 1 + (n + 0.75) * seconds_each, 1)
        for n, word in enumerate(found)
    ]
    return timed_clip(Clip("a.wav"), Span(text, 0.9, words[-1].end + 0.1, 1.0), words)


@pytest.mark.parametrize("vtt", [False, True])
def test_an_aligned_paragraph_becomes_short_cues_at_the_times_of_their_words(vtt):
    text = " ".join(f"word{n}" for n in range(50))
    cues = cues_of(aligned_subtitles([row(text)], vtt))
    assert " ".join(words for *_, words in cues) == text
    assert all(len(words) <= 42 and 0 < end - start <= 6 for start, end, words in cues)
    assert all(first[1] <= second[0] for first, second in pairwise(cues))
    for start, _, words in cues[1:]:
        assert start == pytest.approx(1 + 0.4 * int(words.split()[0].removeprefix("word")))


def test_aligned_cues_end_with_sentences_and_keep_what_was_not_spoken():
    text = "[laughs] It was - a cold day. Nobody came to see us off at all."
    cues = cues_of(aligned_subtitles([row(text, ["[laughs]", "-"])], vtt=False))
    assert cues == [
        (0.9, 3.0, "[laughs] It was - a cold day."),
        (3.0, 6.2, "Nobody came to see us off at all."),
    ]


def test_slow_speech_is_cut_by_its_length_in_seconds():
    cues = cues_of(aligned_subtitles([row("a b c d e f", seconds_each=1.5)], vtt=False))
    assert [words for *_, words in cues] == ["a b c", "d e f"]


SYLLABLES = {
    "thai": ["น้ำ", "เรา", "ที่", "จะ", "ไป", "กัน"],
    "lao": ["ນ້ຳ", "ເຮົາ", "ທີ່"],
    "khmer": ["ក្រុ", "ស្រី", "ខ្ញុំ"],
    "burmese": ["ကြောင်း", "မြန်", "မာ"],
    "tibetan": ["བོད་", "སྐད་", "བསྒྲུབས་"],
    "japanese": ["きょ", "か\u3099", "コー", "日。", "ｶﾞ"],
    "javanese": ["ꦲꦶ", "ꦏ꧀ꦱ", "ꦫꦺ"],
    "hindi": ["क्ष", "त्रि", "कि"],
    "others": ["e\u0301", "\u1112\u1161\u11ab", "👩\u200d🌾", "👍🏽"],
}


@pytest.mark.parametrize("script", SYLLABLES)
@settings(max_examples=8)
@given(data=st.data(), frames_each=st.sampled_from([1, 10, 50]))
def test_a_cue_never_cuts_a_grapheme(script, data, frames_each):
    parts = data.draw(st.lists(st.sampled_from(SYLLABLES[script]), min_size=25, max_size=40))
    text = "".join(parts)
    transcribed = subtitles([(0, heard(text, frames_each))], vtt=False)
    for written in (transcribed, aligned_subtitles([row(text)], vtt=False)):
        lines = [words for *_, words in cues_of(written)]
        graphemes = [each for line in lines for each in regex.findall(r"\X", line)]
        assert graphemes == regex.findall(r"\X", text)
        assert max(map(len, lines)) <= 42
        assert not any(unicodedata.category(line[0]).startswith("M") for line in lines)
        assert not any(line[0] in "าะょー。" or line[-1] in "เไເ" for line in lines)


def test_a_mark_that_the_model_wrote_after_a_space_starts_no_cue():
    cues = cues_of(subtitles([(0, heard("กา \u0e48นามา", frames_each=50))], vtt=False))
    assert [words for *_, words in cues] == ["กา \u0e48นา", "มา"]


def test_spaced_words_stay_whole_beside_a_long_unspaced_run():
    text = "我们" * 25 + " international conference proceedings on everything"
    lines = [words for *_, words in cues_of(subtitles([(0, heard(text))], vtt=False))]
    assert " ".join(lines).split()[-5:] == text.split()[1:]


def test_a_cue_is_not_cut_short_by_another_speakers():
    cues = cues_of(subtitles([(0, heard("abc", 10)), (0, heard("d"))], vtt=False))
    assert cues[0] == (0, 0.42, "abc")


def test_an_empty_transcript_has_no_cue():
    assert subtitles([(0, heard(""))], vtt=True) == "WEBVTT\n"


def test_no_cue_ends_inside_a_comment():
    comment = "[a door opens, and then it slams shut]"
    cues = cues_of(
        aligned_subtitles([row(f"It was cold {comment} all day", comment.split())], False)
    )
    assert len(cues) > 1
    assert any(comment in text for *_, text in cues)
