"""Working inside a user's ELAN or Praat file: its segments as clips, and a copy with more tiers."""

import logging
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from deepspeech_app.audio.inspection import read_header
from deepspeech_app.clip import Clip
from deepspeech_app.corpora.added_tiers import Addition, eaf_with, textgrid_with
from deepspeech_app.corpora.annotations import as_for_tier, choose_tiers
from deepspeech_app.corpora.elan import load_elan
from deepspeech_app.corpora.recordings import Link, Match, find_recordings
from deepspeech_app.corpora.textgrid import load_textgrid
from deepspeech_app.corpora.tiers import (
    DRAFT_SUFFIX,
    WORDS_SUFFIX,
    Interval,
    Segment,
    Tier,
    with_role_suffix,
)
from deepspeech_app.corpora.timed_clip import TimedClip
from deepspeech_app.errors import SettingError, UserError, counted, warn_first_few

log = logging.getLogger(__name__)

_SILENT = "silent"  # Praat's own label for the pauses that it finds

Rows = Mapping[int | None, Sequence[TimedClip]]  # what was found in each clip, by its `line`
_Filler = Callable[[Segment, Iterable[TimedClip]], list[Interval]]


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
        return self._with(rows, DRAFT_SUFFIX, _whole_segment)

    def with_words(self, rows: Rows) -> str:
        """The file's text, with a tier of timed words for each chosen one."""
        return self._with(rows, WORDS_SUFFIX, self._words_within)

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

    def _with(self, rows: Rows, suffix: str, intervals_in: _Filler) -> str:
        entries: dict[str, list[tuple[Segment, list[Interval]]]] = {}
        drafted = set()
        for (tier, segment), clip in zip(self.segments, self.clips, strict=True):
            intervals = intervals_in(segment, rows.get(clip.line, ()))
            entries.setdefault(tier.name, []).append((segment, intervals))
            if clip.is_draft or suffix == DRAFT_SUFFIX:
                drafted.add(tier.name)
        taken = set(self.names)
        additions = []
        for parent in entries:
            numbers = (f"{number}" if number > 1 else "" for number in count(1))
            names = (with_role_suffix(parent, suffix + number) for number in numbers)
            name = next(each for each in names if each not in taken)
            taken.add(name)
            additions.append(Addition(name, parent, entries[parent], parent in drafted))
        log.info("New tiers: %s", ", ".join(each.name for each in additions))
        if _is_elan(self.path):
            return eaf_with(self.path, additions, suffix == WORDS_SUFFIX, self.new_link)
        return textgrid_with(self.path, additions)


def _whole_segment(segment: Segment, rows: Iterable[TimedClip]) -> list[Interval]:
    """Even with no text, since an empty annotation in ELAN is a place to type in."""
    return [(segment.start, segment.end, " ".join(row.clip.text for row in rows))]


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
        if tier.is_divided and not needs_text:
            raise SettingError(
                f"tier: {tier.name} divides its segments into parts, such as words, and a draft "
                "is of a whole segment. Name the tier above it."
            )
        source = as_for_tier(recording, tier)
        for segment in _spoken(tier, path, needs_text):
            is_timed = segment.start < segment.end < math.inf  # false for NaN
            clip = source.clip(*segment[:3]) if is_timed else None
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
    _refuse_short_recording(path, recording, clips)
    names = {tier.name for tier in tiers}
    return AnnotatedFile(path, recording, names, segments, clips, _new_link(path, links, recording))


def _refuse_short_recording(path: Path, recording: Match, clips: list[Clip]) -> None:
    """It is another recording, or an excerpt, and so the other segments may be misplaced too."""
    header = read_header(str(recording.path))
    if header.problem:
        raise UserError(f"{recording.path} {header.problem}.")
    seconds = header.seconds
    if late := sum(clip.cut[0] >= seconds for clip in clips):
        raise UserError(
            f"{recording.path} lasts only {seconds:.1f} s, and {path} has "
            f"{counted(late, 'segment')} after that. Link the whole recording."
        )


def _new_link(path: Path, links: Sequence[Link], recording: Match) -> Link | None:
    if any(path.parent / each == recording.path for link in links for each in link.paths()):
        return None
    return Link(str(recording.path), recording.linked_origin)


def _spoken(tier: Tier, path: Path, needs_text: bool) -> list[Segment]:
    """Praat cannot tell an empty segment from a gap, so a tier with labels has only those."""
    labelled = [segment for segment in tier.segments if segment.text]
    if needs_text or (labelled and not _is_elan(path)):
        return [segment for segment in labelled if _is_elan(path) or segment.text != _SILENT]
    return list(tier.segments)
