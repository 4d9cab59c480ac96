"""Tiers of timed text, as ELAN and Praat have them, and what their names say."""

import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from string import digits
from typing import NamedTuple

from deepspeech_app.text.scripts import join_lines

# The tiers that `align` and `transcribe` write, as in `words@Ana [channel 1] [2]`. The last number
# is for rows that overlap others, which one tier cannot hold.
UTTERANCES = "utterances"
WORDS = "words"
CONFIDENCE = "confidence"
WRITTEN = "written"  # a line with its comments and label
OWN_ROLES = (UTTERANCES, WORDS, CONFIDENCE, WRITTEN)
DRAFT_SUFFIX = "-draft"  # of a tier that `transcribe` adds to the user's own
WORDS_SUFFIX = "-words"  # and of one that `align` adds
_OWN_SUFFIXES = (DRAFT_SUFFIX, WORDS_SUFFIX)
DRAFTS_NOTE = "model drafts"  # in a file, followed by the `wording` of each tier that a model wrote
_OWN_NAME = re.compile(
    rf"({'|'.join(OWN_ROLES)})(?:@(.+?))?(?: \[channel (\d{{1,3}})\])?(?: \[\d+\])?", re.DOTALL
)

Interval = tuple[float, float, str]  # a time is NaN if it was never set


class Segment(NamedTuple):
    """A stretch that a tier marks, with or without text."""

    start: float
    end: float
    text: str
    id: str = ""  # in an ELAN file, that of its first annotation


@dataclass(frozen=True)
class Tier:
    """One tier of an annotation file."""

    name: str
    segments: list[Segment]
    speaker: str | None = None
    kind: str | None = None  # ELAN's linguistic type
    drafts: frozenset[str] = frozenset()  # the wordings in its file's notes
    is_divided: bool = False  # its segments are joined from parts with no times, such as words

    @cached_property
    def intervals(self) -> list[Interval]:
        """The segments that have text."""
        return [(start, end, text) for start, end, text, _ in self.segments if text]

    @property
    def is_ours(self) -> bool:
        """Whether `transcribe` or `align` names its tiers so."""
        return self.role in OWN_ROLES or self.role.rstrip(digits).endswith(_OWN_SUFFIXES)

    @cached_property
    def is_draft(self) -> bool:
        """Whether its words are still those that a model wrote."""
        return self.is_ours and wording(each.text for each in self.segments) in self.drafts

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


def segment(start: float, end: float, text: str, id: str = "") -> Segment:
    """A segment with its text on one line."""
    return Segment(start, end, join_lines(text.splitlines()) if text.strip() else "", id)


def wording(texts: Iterable[str]) -> str:
    """A short hash of a tier's words. It outlasts a copy, a save and changes to other tiers."""
    words = sorted(word for text in texts for word in text.split())
    return hashlib.sha256(ascii(words).encode()).hexdigest()[:12]


def with_role_suffix(name: str, suffix: str) -> str:
    """A name for a tier that belongs to this one, and to the same speaker."""
    role, at, speaker = name.partition("@")
    return f"{role}{suffix}{at}{speaker}"
