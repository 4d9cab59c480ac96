"""SRT and WebVTT files, from a transcript or from timed rows."""

import math
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import replace
from html import escape
from itertools import pairwise

from deepspeech_app.corpora.timed_clip import TimedClip
from deepspeech_app.decoding.transcript import Span, Transcript, joined
from deepspeech_app.text.scripts import can_cut
from deepspeech_app.text.spelling import ends_sentence, word_ranges
from deepspeech_app.text.unspoken import BLANK, blank_comments

_LINE_COLUMNS = 42
_CUE_SECONDS = 6.0
_PAUSE_SECONDS = 0.8  # a longer one starts a new cue
_LINGER_SECONDS = 0.5  # CTC marks a word's last letter, which comes before its end
_SRT_LOOK_ALIKES = str.maketrans("<>{}", "\u2039\u203a()")


def subtitles(parts: Iterable[tuple[float, Transcript]], vtt: bool) -> str:
    """The subtitle file of some transcripts. Each comes with its offset in the recording."""
    cues = [
        replace(cue, start=cue.start + offset, end=cue.end + offset)
        for offset, transcript in parts
        for cue in _cues(transcript.characters)
    ]
    cues.sort(key=lambda cue: cue.start)
    return _cue_file(_lingering(cues), vtt)


def aligned_subtitles(rows: Iterable[TimedClip], vtt: bool) -> str:
    """The subtitle file of rows that have timed words. No cue holds parts of two rows."""
    cues = []
    for row in rows:
        own = _lingering(_cues(_timed_characters(row)))
        own[0] = replace(own[0], start=row.span.start)
        own[-1] = replace(own[-1], end=row.span.end)
        cues += own
    cues.sort(key=lambda cue: cue.start)
    return _cue_file(cues, vtt)


def _timed_characters(row: TimedClip) -> list[Span]:
    """Spread each word's time over its characters, and over the untimed text after it."""
    text = " ".join((row.written or row.clip.text).split())
    starts: list[int] = []
    for start, end in word_ranges(text):
        if len(starts) < len(row.words) and text[start:end] == row.words[len(starts)].text:
            starts.append(start)
    characters = []
    for word, (start, end) in zip(row.words, pairwise([0, *starts[1:], len(text)]), strict=False):
        step = (word.end - word.start) / len(text[start:end].rstrip())
        for number, character in enumerate(text[start:end]):
            time = word.start + number * step
            characters.append(Span(character, time, time + step, word.confidence))
    return characters


def _cues(characters: list[Span]) -> list[Span]:
    """Cut at each pause, and then cut whatever is too long in two, until all of it fits."""
    text = "".join(character.text for character in characters)
    words = _words(text, characters)
    pauses = [
        number
        for number, (first, second) in enumerate(pairwise(words), 1)
        if second.start - first.end > _PAUSE_SECONDS
    ]
    runs = (words[start:stop] for start, stop in pairwise([0, *pauses, len(words)]))
    return [cue for run in runs if run for cue in _fitted(run)]


def _words(text: str, characters: list[Span]) -> list[Span]:
    """The parts that a cue may begin with. Each holds the space after it, but not its time."""
    places: set[int] = set()
    for start, end in word_ranges(text):
        is_too_long = _columns(text[start:end]) > _LINE_COLUMNS
        places.update(range(start, end) if is_too_long else [start])
    # Half of a comment would be read back as speech.
    spoken_text = blank_comments(text)
    places = {place for place in places if place and spoken_text[place - 1] != BLANK}
    cuts = sorted(place for place in places if can_cut(text, place))
    words = []
    for start, end in pairwise([0, *cuts, len(text)]):
        if spoken := [each for each in characters[start:end] if not each.text.isspace()]:
            words.append(replace(joined(spoken), text=text[start:end]))
    return words


def _fitted(words: list[Span]) -> Iterator[Span]:
    whole = joined(words)
    text = whole.text.strip()
    fits = _columns(text) <= _LINE_COLUMNS and whole.end - whole.start <= _CUE_SECONDS
    if fits or len(words) == 1:
        yield replace(whole, text=text)
        return

    def merit(place: int) -> float:
        return min(place, len(words) - place) * _cut_weight(words[place - 1], words[place])

    cut = max(range(1, len(words)), key=merit)
    yield from _fitted(words[:cut])
    yield from _fitted(words[cut:])


def _cut_weight(first: Span, second: Span) -> float:
    """How much better a cut between two words is than one inside a phrase."""
    weight = 1 + max(second.start - first.end, 0) / _PAUSE_SECONDS
    word = first.text.rstrip()
    if word != first.text:  # Thai and Japanese have spaces between phrases
        weight *= 3
    if ends_sentence(word):
        return 3 * weight
    return 2 * weight if unicodedata.category(word[-1]).startswith("P") else weight


def _columns(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(each) in ("W", "F") else 1 for each in text)


def _lingering(cues: list[Span]) -> list[Span]:
    """Each cue stays a little longer, unless the next one is due."""
    limits = [*(cue.start for cue in cues[1:]), math.inf]
    return [
        replace(cue, end=max(cue.end, min(cue.end + _LINGER_SECONDS, limit)))
        for cue, limit in zip(cues, limits, strict=False)
    ]


def _cue_file(cues: Iterable[Span], vtt: bool) -> str:
    blocks = ["WEBVTT\n"] if vtt else []
    for number, cue in enumerate(cues, 1):
        times = f"{_clock(cue.start, vtt)} --> {_clock(cue.end, vtt)}"
        # SRT has no escapes, so markup characters are replaced by look-alikes.
        text = escape(cue.text, False) if vtt else cue.text.translate(_SRT_LOOK_ALIKES)
        blocks.append(f"{times}\n{text}\n" if vtt else f"{number}\n{times}\n{text}\n")
    return "\n".join(blocks)


def _clock(seconds: float, vtt: bool) -> str:
    minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    text = f"{minutes // 60:02d}:{minutes % 60:02d}:{milliseconds / 1000:06.3f}"
    return text if vtt else text.replace(".", ",")
