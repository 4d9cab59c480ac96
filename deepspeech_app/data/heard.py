"""The speech that a model has heard, and how far a held-out set is apart from it."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from deepspeech_app.data.spans import Indices, Mask, Spans, overlaps, voice
from deepspeech_app.data.splitting import Side
from deepspeech_app.errors import SHOWN_WARNINGS

_ONE_VOICE = 0.9  # of a set's speech
_TRAINED_LAST = (Side.TEST, Side.VAL, Side.TRAIN)  # so that a row which was on two counts as heard


@dataclass(frozen=True)
class Heard:
    """The rows that a run, and those that it continues, trained on or held out."""

    spans: Spans
    texts: Indices  # each row's text checksum
    sides: Indices

    @property
    def trained(self) -> Spans:
        """The speech that was trained on."""
        return self.spans.take(np.flatnonzero(self.sides == Side.TRAIN))

    def sides_of(self, spans: Spans, texts: Indices) -> Indices:
        """The side that each of these rows had. One whose audio was edited is known by its text."""
        old = self.spans
        is_gone = ~np.isin(old.audio, spans.audio)
        is_unknown = ~np.isin(spans.audio, old.audio)
        by_text = _text_keys(spans, texts)
        old_by_text = _text_keys(old, self.texts)
        sides = np.full(len(spans), Side.UNDECIDED, np.int64)
        for side in _TRAINED_LAST:
            was_there = self.sides == side
            sides[is_unknown & np.isin(by_text, old_by_text[was_there & is_gone])] = side
            sides[overlaps(spans, old.take(np.flatnonzero(was_there))) >= 0] = side
        for side in _TRAINED_LAST:  # the very same row counts for more than one that overlaps it
            old_rows = (old.keys() + self.texts)[self.sides == side]
            sides[np.isin(spans.keys() + texts, old_rows)] = side
        return sides

    def joined(self, other: "Heard") -> "Heard":
        """These rows, and those of `other` that are not among them."""
        own_keys = self.spans.keys() + self.sides
        rows = np.flatnonzero(~np.isin(other.spans.keys() + other.sides, own_keys))
        ours = self.spans
        theirs = other.spans.take(rows)
        spans = Spans(
            np.concatenate([ours.audio, theirs.audio]),
            np.concatenate([ours.channels, theirs.channels]),
            np.concatenate([ours.starts, theirs.starts]),
            np.concatenate([ours.seconds, theirs.seconds]),
            [*ours.speakers, *theirs.speakers],
        )
        texts = np.concatenate([self.texts, other.texts[rows]])
        return Heard(spans, texts, np.concatenate([self.sides, other.sides[rows]]))

    def to_plain(self) -> dict[str, Any]:
        """These rows as a checkpoint stores them."""
        spans = self.spans
        numbers = {name: number for number, name in enumerate(sorted(set(spans.speakers)))}
        return {
            "audio": torch.tensor(spans.audio),
            "channels": torch.tensor(spans.channels, dtype=torch.int16),
            "starts": torch.tensor(spans.starts),
            "seconds": torch.tensor(spans.seconds),
            "speaker_names": list(numbers),
            "speakers": torch.tensor([numbers[name] for name in spans.speakers], dtype=torch.int32),
            "texts": torch.tensor(self.texts),
            "sides": torch.tensor(self.sides, dtype=torch.int8),
        }

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> "Heard":
        """The rows that `to_plain` stored."""
        spans = Spans(
            plain["audio"].numpy(),
            plain["channels"].long().numpy(),
            plain["starts"].numpy(),
            plain["seconds"].numpy(),
            [plain["speaker_names"][number] for number in plain["speakers"].tolist()],
        )
        return cls(spans, plain["texts"].numpy(), plain["sides"].long().numpy())


def _text_keys(spans: Spans, texts: Indices) -> Indices:
    return texts * 10**9 + np.rint(spans.seconds * 1000).astype(np.int64)


def has_known_voice(held: Spans, trained: Spans) -> Mask:
    """Which held-out rows have a speaker who is also in training."""
    voices = trained.voices()
    return np.array([voice(name) in voices for name in held.speakers], bool)


def describe_overlap(held: Spans, trained: Spans, what: str) -> list[str]:
    """Why a score on `held` may not hold for new speech. `what` is its name, such as "test"."""
    lines = []
    if count := np.count_nonzero(overlaps(held, trained) >= 0):
        lines.append(f"{count} of {len(held)} {what} rows are also in training.")
    if known := held.voices() & trained.voices():
        spellings = {voice(name): name for name in held.speakers}
        lines.append(
            f"{len(known)} of {len(held.voices())} {what} speakers are also in training "
            f"({_named(spellings[each] for each in known)}), so new voices will score worse."
        )
    return lines


def describe_voices(held: Spans, what: str) -> list[str]:
    """A line, if nearly all of the speech is one person's."""
    seconds: Counter[str] = Counter()
    for name, length in zip(held.speakers, held.seconds.tolist(), strict=True):
        seconds[voice(name)] += length
    most = max(seconds, key=seconds.__getitem__, default="")
    if not most or seconds[most] < _ONE_VOICE * seconds.total():
        return []
    name = next(name for name in held.speakers if voice(name) == most)
    share = f"{seconds[most] / seconds.total():.0%} of the {what} speech"
    return [f"{share} is one voice ({name}), so its score says little about others."]


def describe_drafts(is_draft: Iterable[bool], what: str) -> list[str]:
    """A line, if some rows have a model's text for their reference."""
    if count := sum(is_draft):
        return [f"{count} {what} rows are a model's own text, so correct them before you score."]
    return []


def _named(names: Iterable[str]) -> str:
    ordered = sorted(names)
    shown = ", ".join(ordered[:SHOWN_WARNINGS])
    return f"{shown}, ..." if len(ordered) > SHOWN_WARNINGS else shown
