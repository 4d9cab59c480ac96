"""A transcript with the times of its words."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from typing import Any

from deepspeech_app.ctc.greedy import Token


@dataclass(frozen=True, slots=True)
class Span:
    """A word or a character, with its time in seconds."""

    text: str
    start: float
    end: float
    confidence: float  # the probability of its least certain label


@dataclass(frozen=True)
class Transcript:
    """What a model heard in one recording."""

    text: str
    score: float  # a natural logarithm, comparable only with its alternatives'
    _tokens: Sequence[Token] = field(repr=False)
    _pieces: Sequence[str] = field(repr=False)
    _frame_seconds: float = field(repr=False)
    alternatives: tuple["Transcript", ...] = ()  # the next best, with lm.top_paths

    def to_plain(self) -> dict[str, Any]:
        """The transcript as JSON can hold it. `Decoder.restore` is the inverse."""
        others = [each.to_plain() for each in self.alternatives]
        return {"text": self.text, "score": self.score, "tokens": self._tokens, "others": others}

    @cached_property
    def characters(self) -> list[Span]:
        """One span for each character of `text`. Those of one label share its time."""
        spans: list[Span] = []
        for label, start, end, confidence in self._tokens:
            times = round(start * self._frame_seconds, 3), round(end * self._frame_seconds, 3)
            for character in self._pieces[label]:
                if character != " " or (spans and spans[-1].text != " "):
                    spans.append(Span(character, *times, round(confidence, 4)))
        return spans[: len(self.text)]  # without a space at the end

    def phred_qualities(self) -> str:
        """FASTQ's line for bases, from 1 to 50. It is the network's uncalibrated confidence."""
        errors = (max(1 - token.confidence, 1e-5) for token in self._tokens)
        return "".join(chr(33 + max(1, round(-10 * math.log10(error)))) for error in errors)

    @cached_property
    def words(self) -> list[Span]:
        """One span for each word of `text`."""
        runs = groupby(self.characters, key=lambda span: span.text != " ")
        return [joined(list(spans)) for is_word, spans in runs if is_word]


def joined(spans: list[Span]) -> Span:
    """One span for several that follow each other."""
    text = "".join(span.text for span in spans)
    return Span(text, spans[0].start, spans[-1].end, min(span.confidence for span in spans))
