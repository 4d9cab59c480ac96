"""Which speech each row covers, and whose it is. Rows are compared by that, and not by name."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from deepspeech_app.clip import Clip

Indices = NDArray[np.int64]
Seconds = NDArray[np.float64]
Mask = NDArray[np.bool_]

ALL_CHANNELS = -1
_MARGIN_SECONDS = 0.5  # neighbouring rows may share this much, as the silence between them


@dataclass(frozen=True)
class Spans:
    """A stretch of a recording for each of some rows, by column."""

    audio: Indices  # the digest of each row's recording
    channels: Indices
    starts: Seconds
    seconds: Seconds
    speakers: Sequence[str]  # empty where unknown

    def __len__(self) -> int:
        return len(self.audio)

    def take(self, rows: Indices) -> "Spans":
        """Only these rows."""
        speakers = [self.speakers[row] for row in rows.tolist()]
        return Spans(
            self.audio[rows], self.channels[rows], self.starts[rows], self.seconds[rows], speakers
        )

    def keys(self) -> Indices:
        """A number that is equal for the rows that start at the same place in the same audio."""
        milliseconds = np.rint(self.starts * 1000).astype(np.int64)
        return (self.audio * 1_000_003 + milliseconds) * 1009 + self.channels

    def voices(self) -> set[str]:
        """The known speakers, each in one spelling."""
        return {voice(name) for name in set(self.speakers)} - {""}


def spans_of(clips: Sequence[Clip]) -> Spans:
    """The speech that these clips cover. Their digests and durations must be known."""
    channels = [ALL_CHANNELS if clip.channel is None else clip.channel for clip in clips]
    return Spans(
        np.array([clip.digest for clip in clips], np.int64),
        np.array(channels, np.int64),
        np.array([clip.offset or 0.0 for clip in clips]),
        np.array([clip.seconds for clip in clips]),
        [clip.speaker or "" for clip in clips],
    )


@lru_cache(maxsize=1 << 16)
def voice(speaker: str) -> str:
    """One spelling of a speaker's name, as people type it in several."""
    return " ".join(unicodedata.normalize("NFC", speaker).casefold().split())


def overlaps(ours: Spans, theirs: Spans) -> Indices:
    """For each of our rows, one of theirs that holds some of the same speech, or -1."""
    found = np.full(len(ours), -1)
    their_rows = _rows_by_track(theirs, np.isin(theirs.audio, ours.audio))
    for audio, tracks in _rows_by_track(ours, np.isin(ours.audio, theirs.audio)).items():
        for channel, rows in tracks.items():
            for other_channel, others in their_rows[audio].items():
                if channel == other_channel or ALL_CHANNELS in (channel, other_channel):
                    for row, other in _overlaps_in_track(ours, rows, theirs, others):
                        found[row] = other
    return found


def _rows_by_track(spans: Spans, chosen: Mask) -> dict[int, dict[int, list[int]]]:
    """The chosen rows by recording and then by channel, each list in order of time."""
    rows = np.flatnonzero(chosen)
    rows = rows[np.argsort(spans.starts[rows], kind="stable")]
    tracks: dict[int, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
    for row in rows.tolist():
        tracks[int(spans.audio[row])][int(spans.channels[row])].append(row)
    return tracks


def _overlaps_in_track(
    ours: Spans, rows: list[int], theirs: Spans, others: list[int]
) -> Iterator[tuple[int, int]]:
    starts = theirs.starts[others]
    seconds = theirs.seconds[others]
    latest_ends = np.maximum.accumulate(starts + seconds)
    for row in rows:
        start = ours.starts[row]
        end = start + ours.seconds[row]
        for place in range(latest_ends.searchsorted(start, "right"), starts.searchsorted(end)):
            shared = min(end, starts[place] + seconds[place]) - max(start, starts[place])
            if shared > min(_MARGIN_SECONDS, ours.seconds[row] / 2, seconds[place] / 2):
                yield row, others[place]
                break


def replaced_drafts(spans: Spans, is_draft: Mask) -> Mask:
    """The rows that a model wrote, for speech that a person has transcribed too."""
    drafts = np.flatnonzero(is_draft)
    replaced = np.zeros(len(spans), bool)
    if len(drafts):
        replaced[drafts] = overlaps(spans.take(drafts), spans.take(np.flatnonzero(~is_draft))) >= 0
    return replaced
