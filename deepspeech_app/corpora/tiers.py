"""Tiers of timed text, as ELAN and Praat have them, and what their names say."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from deepspeech_app.text.scripts import join_lines

# The tiers that `align` and `transcribe` write, as in `words@Ana [channel 1] [2]`. The last number
# is for rows that overlap others, which one tier cannot hold.
UTTERANCES = "utterances"
WORDS = "words"
CONFIDENCE = "confidence"
WRITTEN = "written"  # a line with its comments and label
OWN_ROLES = (UTTERANCES, WORDS, CONFIDENCE, WRITTEN)
_OWN_NAME = re.compile(
    rf"({'|'.join(OWN_ROLES)})(?:@(.+?))?(?: \[channel (\d{{1,3}})\])?(?: \[\d+\])?", re.DOTALL
)

Interval = tuple[float, float, str]  # a time is NaN if it was never set


@dataclass(frozen=True)
class Tier:
    """One tier of an annotation file."""

    name: str
    intervals: list[Interval]  # only those with text
    speaker: str | None = None
    kind: str | None = None  # ELAN's linguistic type

    @property
    def role(self) -> str:
        """Its name without the speaker, from `tx@Ana` or `Ana - words`."""
        own = _OWN_NAME.fullmatch(self.name)
        return own[1] if own else self.name.partition("@")[0].rpartition(" - ")[2]

    @property
    def named_speaker(self) -> str | None:
        """Its participant, or else the speaker in its name."""
        if own := _OWN_NAME.fullmatch(self.name):
            return self.speaker or own[2]
        return self.speaker or self.name.partition("@")[2] or self.name.rpartition(" - ")[0] or None

    @property
    def channel(self) -> int | None:
        """The channel in its name, which only our own tiers have."""
        own = _OWN_NAME.fullmatch(self.name)
        return int(own[3]) if own and own[3] else None


def with_text(intervals: Iterable[Interval]) -> list[Interval]:
    """The intervals that have text, each on one line."""
    return [(a, b, join_lines(text.splitlines())) for a, b, text in intervals if text.strip()]
