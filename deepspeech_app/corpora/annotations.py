"""ELAN and Praat files: tiers of timed text beside a long recording."""

import fnmatch
import logging
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

from deepspeech_app.clip import Clip
from deepspeech_app.corpora.elan import load_elan
from deepspeech_app.corpora.recordings import (
    Link,
    Match,
    annotation_files,
    find_recordings,
    is_held_out_draft,
)
from deepspeech_app.corpora.textgrid import load_textgrid
from deepspeech_app.corpora.tiers import OWN_ROLES, UTTERANCES, Tier
from deepspeech_app.errors import SettingError, UserError, warn_first_few

log = logging.getLogger(__name__)

_MAX_LISTED = 40

_Loader = Callable[[Path], tuple[list[Tier], list[Link]]]


def read_elan(source: Path, tiers: list[str]) -> Iterator[Clip]:
    """The annotations on these tiers of the ELAN files in `source`."""
    return _read_all(source, ".eaf", load_elan, tiers)


def read_textgrid(source: Path, tiers: list[str]) -> Iterator[Clip]:
    """The intervals on these tiers of the TextGrids in `source`."""
    return _read_all(source, ".TextGrid", load_textgrid, tiers)


def _read_all(source: Path, suffix: str, load: _Loader, wanted: list[str]) -> Iterator[Clip]:
    tiers = {}
    links = {}
    for path in annotation_files(source, (suffix,)):
        tiers[path], links[path] = load(path)
    names = choose_tiers([tier for each in tiers.values() for tier in each], wanted, source)
    recordings = find_recordings(source, links)
    for path in tiers:
        chosen = [tier for tier in tiers[path] if tier.name in names and tier.intervals]
        if not chosen:
            warn_first_few(log, "%s has no text in the chosen tiers. Left out.", path)
        elif path in recordings:
            yield from _clips(path, chosen, recordings[path])


def as_for_tier(recording: Match, tier: Tier) -> Match:
    """The recording, with `is_draft` for this tier alone."""
    if tier.drafts:
        return recording._replace(is_draft=tier.is_draft)
    # The files of earlier versions have no note of drafts, and are known only by their checksums.
    return recording._replace(is_draft=recording.is_draft and tier.is_ours)


def _clips(path: Path, tiers: list[Tier], of_file: Match) -> Iterator[Clip]:
    for tier in tiers:
        recording = as_for_tier(of_file, tier)
        if is_held_out_draft(path, recording):
            continue
        speaker = tier.named_speaker
        # Several tiers in one file, with no other mark, are one for each speaker.
        if not speaker and len(tiers) > 1 and tier.role != UTTERANCES:
            speaker = tier.name
        for start, end, text in tier.intervals:
            is_timed = start < end < 1e9  # false for NaN
            if is_timed and (clip := recording.clip(start, end, text)):
                yield clip._replace(speaker=speaker, channel=tier.channel)
            else:
                template = "%s: %.60r on the tier %s has no valid times. Left out."
                warn_first_few(log, template, path, text, tier.name)


def choose_tiers(
    tiers: list[Tier], wanted: list[str], source: Path, needs_text: bool = True
) -> set[str]:
    """The names of the tiers to read. A wanted word is a name, role, pattern or linguistic type."""
    filled = [tier for tier in tiers if (tier.intervals if needs_text else tier.segments)]
    if not filled:
        raise UserError(f"No tier in {source} holds any {'text' if needs_text else 'segment'}.")
    if not wanted:
        return _only_choice(filled)
    chosen = set()
    for word in wanted:
        matches = (
            {tier.name for tier in tiers if word in (tier.name, tier.role)}
            or {tier.name for tier in tiers if fnmatch.fnmatchcase(tier.name, word)}
            or {tier.name for tier in tiers if tier.kind == word}
        )
        if not matches:
            raise SettingError(f"tier={word}: there is no such tier. {_listing(filled)}")
        chosen |= matches
    if others := sorted({tier.name for tier in filled} - chosen):
        log.info("Tiers that are not used: %s", ", ".join(others[:_MAX_LISTED]))
    return chosen


def _only_choice(tiers: list[Tier]) -> set[str]:
    roles = {tier.role for tier in tiers}
    if UTTERANCES in roles and roles.issubset(OWN_ROLES):
        return {tier.name for tier in tiers if tier.role == UTTERANCES}
    if len(roles) > 1:
        raise SettingError(f"Which tier holds the transcript? {_listing(tiers)}")
    return {tier.name for tier in tiers}


def _listing(tiers: list[Tier]) -> str:
    texts: defaultdict[str, list[str]] = defaultdict(list)
    for tier in tiers:
        found = tier.intervals or tier.segments
        texts[tier.name] += [each[2] for each in found]
    lines = [f"  {name} ({len(found)}): {found[0][:60]!r}" for name, found in texts.items()]
    if len(lines) > _MAX_LISTED:
        lines[_MAX_LISTED:] = [f"  ... and {len(lines) - _MAX_LISTED} more"]
    advice = "Give tier=NAME, or tier=[A,B] for several speakers. There are:"
    return "\n".join([advice, *lines])
