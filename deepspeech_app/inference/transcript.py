"""A transcript with the times of its words, and subtitles made from it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from html import escape
from itertools import groupby

from deepspeech_app.ctc.alignment import Token


@dataclass(frozen=True, slots=True)
class Span:
    """A word or a character, with its time in seconds."""

    text: str
    start: float
    end: float
    confidence: float  # the probability of its least certain label


@dataclass(frozen=True)
class Transcript:
    text: str
    score: float  # a natural logarithm, comparable only with its alternatives'
    _tokens: Sequence[Token] = field(repr=False)
    _pieces: Sequence[str] = field(repr=False)
    _frame_seconds: float = field(repr=False)
    alternatives: tuple["Transcript", ...] = ()  # the next best, with lm.top_paths

    @cached_property
    def characters(self) -> list[Span]:
        """One for each character of `text`. Those of one label share its time."""
        spans: list[Span] = []
        for label, start, end, confidence in self._tokens:
            times = round(start * self._frame_seconds, 3), round(end * self._frame_seconds, 3)
            for character in self._pieces[label]:
                if character != " " or (spans and spans[-1].text != " "):
                    spans.append(Span(character, *times, round(confidence, 4)))
        return spans[: len(self.text)]

    def phred_qualities(self) -> str:
        """FASTQ's line for bases, from 1 to 50. It is the network's uncalibrated confidence."""
        errors = (max(1 - token[3], 1e-5) for token in self._tokens)
        return "".join(chr(33 + max(1, round(-10 * math.log10(error)))) for error in errors)

    @cached_property
    def words(self) -> list[Span]:
        runs = groupby(self.characters, key=lambda span: span.text != " ")
        return [_joined(list(spans)) for is_word, spans in runs if is_word]


def _joined(spans: list[Span]) -> Span:
    text, confidence = "".join(s.text for s in spans), min(s.confidence for s in spans)
    return Span(text, spans[0].start, spans[-1].end, confidence)


_LINE_CHARACTERS = 42
_CUE_SECONDS = 6.0
_PAUSE_SECONDS = 0.8  # a longer one starts a new cue
_LINGER_SECONDS = 0.5  # CTC marks a word's last letter, which comes before its end


def subtitles(transcript: Transcript, vtt: bool) -> str:
    cues = list(_cues(transcript))
    blocks = ["WEBVTT\n"] if vtt else []
    for number, (cue, following) in enumerate(zip(cues, [*cues[1:], None], strict=False), 1):
        end = min(cue.end + _LINGER_SECONDS, following.start if following else float("inf"))
        times = f"{_clock(cue.start, vtt)} --> {_clock(end, vtt)}"
        # SRT has no escapes, so markup characters are replaced by look-alikes.
        text = escape(cue.text, False) if vtt else cue.text.translate(_SRT_LOOK_ALIKES)
        blocks.append(f"{times}\n{text}\n" if vtt else f"{number}\n{times}\n{text}\n")
    return "\n".join(blocks)


_SRT_LOOK_ALIKES = str.maketrans("<>{}", "\u2039\u203a()")


def _cues(transcript: Transcript) -> Iterator[Span]:
    # In a script without spaces, a "word" is a whole sentence.
    is_spaced = all(len(word.text) <= _LINE_CHARACTERS for word in transcript.words)
    units, gap = (transcript.words, " ") if is_spaced else (transcript.characters, "")
    cue = None
    for unit in units:
        if cue is None:
            cue = unit
        elif (
            len(cue.text + gap + unit.text) > _LINE_CHARACTERS
            or unit.end - cue.start > _CUE_SECONDS
            or unit.start - cue.end > _PAUSE_SECONDS
        ):
            yield cue
            cue = unit
        else:
            cue = Span(cue.text + gap + unit.text, cue.start, unit.end, cue.confidence)
    if cue:
        yield cue


def _clock(seconds: float, vtt: bool) -> str:
    minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    text = f"{minutes // 60:02d}:{minutes % 60:02d}:{milliseconds / 1000:06.3f}"
    return text if vtt else text.replace(".", ",")
