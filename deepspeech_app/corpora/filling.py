"""Working inside a user's ELAN or Praat file: its segments as clips, and a copy with more tiers."""

import logging
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from deepspeech_app.audio.decode import sound_delay
from deepspeech_app.clip import Clip
from deepspeech_app.corpora.added_tiers import Addition, eaf_with, textgrid_with
from deepspeech_app.corpora.annotations import choose_tiers
from deepspeech_app.corpora.elan import load_elan
from deepspeech_app.corpora.recordings import Link, Match, find_recordings
from deepspeech_app.corpora.textgrid import load_textgrid
from deepspeech_app.corpora.tiers import DRAFT_SUFFIX, Interval, Segment, Tier, with_role_suffix
from deepspeech_app.corpora.timed_clip import TimedClip
from deepspeech_app.errors import UserError, warn_first_few

log = logging.getLogger(__name__)

_WORDS_SUFFIX = "-words"
_SILENT = "silent"  # Praat's own label for the pauses that it finds

Rows = Mapping[int | None, Sequence[TimedClip]]  # what was found in each clip, by its `line`


@dataclass(frozen=True)
class AnnotatedFile:
    """A file's chosen segments. Clip n, whose `line` is n + 1, is segment n."""

    path: Path
    recording: Match
    names: set[str]  # of all its tiers
    segments: list[tuple[Tier, Segment]]
    clips: list[Clip]
    new_link: Link | None  # if it found its recording by name or place, as a copy could not

    def with_drafts(self, rows: Rows) -> str:
        """The file's text, with a tier of transcripts for each chosen one."""
        added: dict[str, list[tuple[Segment, list[Interval]]]] = {}
        for number, (tier, segment) in enumerate(self.segments, 1):
            text = " ".join(row.clip.text for row in rows.get(number, ()))
            # An empty annotation in ELAN is a place to type in.
            added.setdefault(tier.name, []).append((segment, [(segment.start, segment.end, text)]))
        return self._with(added, DRAFT_SUFFIX)

    def with_words(self, rows: Rows) -> str:
        """The file's text, with a tier of timed words for each chosen one."""
        added: dict[str, list[tuple[Segment, list[Interval]]]] = {}
        for number, (tier, segment) in enumerate(self.segments, 1):
            words = self._words_within(segment, rows.get(number, ()))
            added.setdefault(tier.name, []).append((segment, words))
        return self._with(added, _WORDS_SUFFIX)

    def _words_within(self, segment: Segment, rows: Iterable[TimedClip]) -> list[Interval]:
        words = []
        earliest = segment.start
        for word in (word for row in rows for word in row.words):
            start = max(round(word.start - self.recording.origin, 3), earliest)
            end = min(round(word.end - self.recording.origin, 3), segment.end)
            if start < end:
                words.append((start, end, word.text))
                earliest = end
        return words

    def _with(self, added: Mapping[str, list[tuple[Segment, list[Interval]]]], suffix: str) -> str:
        taken = set(self.names)
        additions = []
        for parent, entries in added.items():
            numbers = (f"{number}" if number > 1 else "" for number in count(1))
            names = (with_role_suffix(parent, suffix + number) for number in numbers)
            name = next(each for each in names if each not in taken)
            taken.add(name)
            additions.append(Addition(name, parent, entries))
        log.info("New tiers: %s", ", ".join(each.name for each in additions))
        if _is_elan(self.path):
            return eaf_with(self.path, additions, suffix == _WORDS_SUFFIX, self.new_link)
        return textgrid_with(self.path, additions)


def _is_elan(path: Path) -> bool:
    return path.suffix.lower() == ".eaf"


def open_annotated(name: str, wanted: list[str], needs_text: bool) -> AnnotatedFile:
    """Read the segments of the wanted tiers, and find their recording."""
    path = Path(name).expanduser()
    if not path.is_file():
        raise UserError(f"manifest: {name} does not exist.")
    tiers, links = (load_elan if _is_elan(path) else load_textgrid)(path)
    chosen = choose_tiers(tiers, wanted, path, needs_text)
    recording = find_recordings(path, {path: links}).get(path)
    if not recording:
        raise UserError(f"The recording of {name} was not found.")
    segments = []
    clips: list[Clip] = []
    for tier in (tier for tier in tiers if tier.name in chosen):
        for segment in _spoken(tier, path, needs_text):
            is_timed = segment.start < segment.end < math.inf  # false for NaN
            clip = recording.clip(*segment[:3]) if is_timed else None
            if not clip:
                template = "%s: %.60r on the tier %s has no valid times. Left out."
                warn_first_few(log, template, path, segment.text, tier.name)
                continue
            segments.append((tier, segment))
            text = clip.text if needs_text else ""
            clips.append(
                clip._replace(text=text, channel=tier.channel, manifest=name, line=len(segments))
            )
    if not clips:
        raise UserError(f"{name} has no segment on the tiers {', '.join(sorted(chosen))}.")
    names = {tier.name for tier in tiers}
    return AnnotatedFile(path, recording, names, segments, clips, _new_link(path, links, recording))


def _new_link(path: Path, links: Sequence[Link], recording: Match) -> Link | None:
    if any(path.parent / each == recording.path for link in links for each in link.paths()):
        return None
    return Link(str(recording.path), recording.origin + sound_delay(str(recording.path)))


def _spoken(tier: Tier, path: Path, needs_text: bool) -> list[Segment]:
    """Praat cannot tell an empty segment from a gap, so a tier with labels has only those."""
    labelled = [segment for segment in tier.segments if segment.text]
    if needs_text or (labelled and not _is_elan(path)):
        return [segment for segment in labelled if _is_elan(path) or segment.text != _SILENT]
    return list(tier.segments)
