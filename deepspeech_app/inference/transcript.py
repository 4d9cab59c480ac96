"""What a recogniser returns."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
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
    score: float  # a natural logarithm; of use only beside its alternatives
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

    @cached_property
    def words(self) -> list[Span]:
        runs = groupby(self.characters, key=lambda span: span.text != " ")
        return [_joined(list(spans)) for is_word, spans in runs if is_word]


def _joined(spans: list[Span]) -> Span:
    text, confidence = "".join(s.text for s in spans), min(s.confidence for s in spans)
    return Span(text, spans[0].start, spans[-1].end, confidence)
