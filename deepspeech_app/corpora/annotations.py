"""ELAN and Praat files: tiers of timed text beside a long recording."""

import fnmatch
import logging
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

from deepspeech_app.clip import Clip
from deepspeech_app.corpora.drafts import with_drafts_marked
from deepspeech_app.corpora.elan import load_elan
from deepspeech_app.corpora.recordings import Match, annotation_files, check_size, find_recordings
from deepspeech_app.corpora.split_names import split_of_folder
from deepspeech_app.corpora.textgrid import interval_tiers
from deepspeech_app.corpora.tiers import OWN_ROLES, UTTERANCES, Document, Tier, with_text
from deepspeech_app.errors import SettingError, UserError, warn_first_few
from deepspeech_app.text.encoding import open_text

log = logging.getLogger(__name__)

WRITTEN = "written"  # the tier on which `align` keeps a line's comments and label
_WRITTEN_NAME = re.compile(rf"{WRITTEN}(?:$|@| \[)")
_MAX_LISTED = 40


def read_elan(source: Path, tiers: list[str]) -> Iterator[Clip]:
    return _read_all(source, ".eaf", load_elan, tiers)


def read_textgrid(source: Path, tiers: list[str]) -> Iterator[Clip]:
    return _read_all(source, ".TextGrid", _load_textgrid, tiers)


def _read_all(
    source: Path, suffix: str, load: Callable[[Path], Document], wanted: list[str]
) -> Iterator[Clip]:
    documents = {path: load(path) for path in annotation_files(source, (suffix,))}
    everything = [tier for document in documents.values() for tier in document.tiers]
    names = _choose(everything, wanted, source)
    recordings = find_recordings(source, {path: each.links for path, each in documents.items()})
    files = []
    for path, document in documents.items():
        chosen = [tier for tier in document.tiers if tier.name in names and tier.intervals]
        if not chosen:
            warn_first_few(log, "%s has no text in the chosen tiers. Left out.", path)
        elif found := recordings.get(path):
            files.append((path, _rows(path, chosen, found, source)))
    yield from with_drafts_marked(files)


def _rows(path: Path, tiers: list[Tier], found: Match, source: Path) -> Iterator[Clip]:
    split = split_of_folder(path, source)[0]
    for tier in tiers:
        # Several tiers in one file, with no other mark, are one for each speaker.
        is_speakers = tiers[1:] and tier.role != UTTERANCES
        speaker = tier.named_speaker or (tier.name if is_speakers else None)
        for start, end, text in tier.intervals:
            times = None
            if start is not None and end is not None and start < end < 1e9:
                times = found.segment(start, end)
            if times is None:
                template = "%s: %.60r on the tier %s has no valid times. Left out."
                warn_first_few(log, template, path, text, tier.name)
                continue
            yield Clip(
                str(found.path), *times, tier.channel, text=text, speaker=speaker, split=split
            )


def _choose(tiers: list[Tier], wanted: list[str], source: Path) -> set[str]:
    """Each wanted word is a name, or else a role, a pattern, or a linguistic type."""
    filled = [tier for tier in tiers if tier.intervals]
    if not filled:
        raise UserError(f"source: no tier in {source} holds any text.")
    roles = {tier.role for tier in filled}
    is_ours = all(tier.role in OWN_ROLES or _WRITTEN_NAME.match(tier.name) for tier in filled)
    if not wanted and UTTERANCES in roles and is_ours:
        return {tier.name for tier in filled if tier.role == UTTERANCES}
    if not wanted and len(roles) > 1:
        raise SettingError(f"Which tier holds the transcript? {_listing(filled)}")
    chosen = set() if wanted else {tier.name for tier in filled}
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


def _listing(tiers: list[Tier]) -> str:
    texts: defaultdict[str, list[str]] = defaultdict(list)
    for tier in tiers:
        texts[tier.name] += [text for *_, text in tier.intervals]
    lines = [f"  {name} ({len(found)}): {found[0][:60]!r}" for name, found in texts.items()]
    if len(lines) > _MAX_LISTED:
        lines[_MAX_LISTED:] = [f"  ... and {len(lines) - _MAX_LISTED} more"]
    advice = "Give tier=NAME, or tier=[A,B] for several speakers. These have text:"
    return "\n".join([advice, *lines])


def _load_textgrid(path: Path) -> Document:
    check_size(path)
    with open_text(path, "TextGrid") as file:
        tiers = interval_tiers(path, file.read())
    return Document([Tier(name, with_text(intervals)) for name, intervals in tiers])
