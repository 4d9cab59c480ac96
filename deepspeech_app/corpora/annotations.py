"""ELAN and Praat files: tiers of timed text beside a long recording."""

import contextlib
import fnmatch
import io
import logging
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError
from xml.parsers import expat

from praatio.utilities import errors, textgrid_io
from pympi import Elan

from deepspeech_app.corpora.recordings import Link, annotation_files, check_size, find_recordings
from deepspeech_app.corpora.utterance import Utterance, split_of_folder
from deepspeech_app.errors import SettingError, UserError, warn_first_few
from deepspeech_app.text.encoding import open_bytes, open_text

log = logging.getLogger(__name__)

_MAX_LISTED = 40
_MAX_DEPTH = 100  # of annotations that refer to others

# The tiers that `align` and `transcribe` write, as in `words@Ana [channel 1] [2]`. The last number
# is for rows that overlap others, which one tier cannot hold.
UTTERANCES, WORDS, CONFIDENCE = OWN_ROLES = "utterances", "words", "confidence"
_OWN_NAME = re.compile(
    rf"({'|'.join(OWN_ROLES)})(?:@(.+?))?(?: \[channel (\d{{1,3}})\])?(?: \[\d+\])?", re.DOTALL
)
_BRACKET_IN_TEXT = re.compile(r"\[(?!\d*\]:?[ \t]*$)", re.MULTILINE)

Interval = tuple[float | None, float | None, str]  # a time is None if it was never set


@dataclass(frozen=True)
class Tier:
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
        if own := _OWN_NAME.fullmatch(self.name):
            return self.speaker or own[2]
        return self.speaker or self.name.partition("@")[2] or self.name.rpartition(" - ")[0] or None

    @property
    def channel(self) -> int | None:
        own = _OWN_NAME.fullmatch(self.name)
        return int(own[3]) if own and own[3] else None


def own_tier_name(role: str, speaker: str | None, channel: int | None, layer: int) -> str:
    name = f"{role}@{speaker}" if speaker else role
    return name + f" [channel {channel}]" * (channel is not None) + f" [{layer + 1}]" * (layer > 0)


@dataclass(frozen=True)
class Document:
    tiers: list[Tier]
    links: list[Link] = field(default_factory=list)


def read_elan(source: Path, tiers: list[str]) -> Iterator[Utterance]:
    return _read_all(source, ".eaf", _load_elan, tiers)


def read_textgrid(source: Path, tiers: list[str]) -> Iterator[Utterance]:
    return _read_all(source, ".TextGrid", _load_textgrid, tiers)


def _read_all(
    source: Path, suffix: str, load: Callable[[Path], Document], wanted: list[str]
) -> Iterator[Utterance]:
    documents = {path: load(path) for path in annotation_files(source, (suffix,))}
    everything = [tier for document in documents.values() for tier in document.tiers]
    names = _choose(everything, wanted, source)
    recordings = find_recordings(source, {path: each.links for path, each in documents.items()})
    for path, document in documents.items():
        chosen = [tier for tier in document.tiers if tier.name in names and tier.intervals]
        if not chosen:
            warn_first_few(log, "%s has no text in the chosen tiers. Left out.", path)
        elif found := recordings.get(path):
            split = split_of_folder(path, source)[0]
            for tier in chosen:
                # Several tiers in one file, with no other mark, are one for each speaker.
                is_speakers = chosen[1:] and tier.role != UTTERANCES
                speaker = tier.named_speaker or (tier.name if is_speakers else None)
                for start, end, text in tier.intervals:
                    times = None
                    if start is not None and end is not None and 0 <= start < end < 1e9:
                        times = found.segment(start, end)
                    if times is None:
                        template = "%s: %.60r on the tier %s has no valid times. Left out."
                        warn_first_few(log, template, path, text, tier.name)
                        continue
                    yield Utterance(found.path, text, speaker, split, *times, tier.channel)


def _choose(tiers: list[Tier], wanted: list[str], source: Path) -> set[str]:
    """Each wanted word is a name, or else a role, a pattern, or a linguistic type."""
    filled = [tier for tier in tiers if tier.intervals]
    if not filled:
        raise UserError(f"source: no tier in {source} holds any text.")
    roles = {tier.role for tier in filled}
    if not wanted and UTTERANCES in roles and roles <= set(OWN_ROLES):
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
    more = [f"  ... and {len(lines) - _MAX_LISTED} more"] * (len(lines) > _MAX_LISTED)
    advice = "Give tier=NAME, or tier=[A,B] for several speakers. These have text:"
    return "\n".join([advice, *lines[:_MAX_LISTED], *more])


def _load_textgrid(path: Path) -> Document:
    check_size(path)
    with open_text(path, "TextGrid") as file:
        text = file.read()
    if "ooTextFile" not in text[:100]:
        raise UserError(f"{path} is not a TextGrid in text form. In Praat, use Save as text file.")
    try:
        # The library takes text such as "item [laughs]" for the start of a tier.
        masked = _BRACKET_IN_TEXT.sub("\0", text)
        grid = textgrid_io.parseTextgridStr(masked, includeEmptyIntervals=True)
        tiers = [tier for tier in grid["tiers"] if tier["class"] == "IntervalTier"]
        names = [tier["name"].replace("\0", "[") for tier in tiers]
        found = [
            [(float(a), float(b), words.replace("\0", "[")) for a, b, words in tier["entries"]]
            for tier in tiers
        ]
    except (errors.PraatioException, LookupError, AttributeError, TypeError, ValueError) as error:
        raise UserError(f"{path} is a damaged TextGrid.") from error
    # The library stops without a word at the end of a file that was cut short.
    stated = re.findall(r'intervals: size = (\d+)|"IntervalTier"\n".*"\n.+\n.+\n(\d+)', text)
    if stated and [int(long or short) for long, short in stated] != list(map(len, found)):
        raise UserError(f"{path} is cut short or damaged: its tiers lack some of their intervals.")
    return Document([Tier(name, _filled(each)) for name, each in zip(names, found, strict=True)])


def _filled(intervals: list[Any]) -> list[Interval]:
    return [(a, b, " ".join(text.split())) for a, b, text in intervals if text and text.strip()]


def _load_elan(path: Path) -> Document:
    check_size(path)
    try:
        _refuse_doctype(path)
        with contextlib.redirect_stdout(io.StringIO()):  # it remarks on newer versions
            eaf = Elan.Eaf(str(path))
        tiers = [
            Tier(name, _filled(_elan_intervals(eaf, name)), *_participant_and_type(eaf, name))
            for name in eaf.tiers
        ]
        links = [
            Link(media[key], int(media.get("TIME_ORIGIN") or 0) / 1000)
            for media in eaf.media_descriptors
            for key in ("RELATIVE_MEDIA_URL", "MEDIA_URL")
            if media.get(key)
        ]
    except (expat.ExpatError, ParseError) as error:
        raise UserError(f"{path} is not valid XML: {error}.") from error
    except UserError:
        raise
    except Exception as error:  # the library raises nothing more exact
        raise UserError(f"{path} is a damaged ELAN file: {error!r:.100}.") from error
    return Document(tiers, links)


def _refuse_doctype(path: Path) -> None:
    """Entities can only be declared there, and can name other files or expand without end."""

    def refuse(*_: object) -> None:
        raise UserError(f"{path} has a DOCTYPE, which ELAN never writes and is not read.")

    parser = expat.ParserCreate()
    parser.StartDoctypeDeclHandler = refuse
    with open_bytes(path, "ELAN file") as file:
        parser.ParseFile(file)


def _participant_and_type(eaf: Any, name: str) -> tuple[str | None, str | None]:
    own = attributes = eaf.tiers[name][2]
    for _ in range(_MAX_DEPTH):
        if attributes.get("PARTICIPANT") or attributes.get("PARENT_REF") not in eaf.tiers:
            break
        attributes = eaf.tiers[attributes["PARENT_REF"]][2]
    return attributes.get("PARTICIPANT") or None, own.get("LINGUISTIC_TYPE_REF")


def _elan_intervals(eaf: Any, name: str) -> list[Interval]:
    """Annotations that share their parent's times, such as a sentence's words, are joined."""
    aligned, referring = eaf.tiers[name][:2]
    spans: list[tuple[str, str, str]] = []
    for first, last, text, _ in aligned.values():
        if spans and spans[-1][1] == first and eaf.timeslots[first] is None:
            first, _, before = spans.pop()
            text = f"{before} {text or ''}"
        spans.append((first, last, text or ""))
    words: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for parent, text, *_ in referring.values():
        words[_slots(eaf, parent)].append(text or "")
    spans += [(*slots, " ".join(parts)) for slots, parts in words.items()]

    def seconds(slot: str) -> float | None:
        return None if eaf.timeslots[slot] is None else float(eaf.timeslots[slot] / 1000)

    return [(seconds(first), seconds(last), text) for first, last, text in spans]


def _slots(eaf: Any, annotation: str) -> tuple[str, str]:
    for _ in range(_MAX_DEPTH):
        aligned, referring = eaf.tiers[eaf.annotations[annotation]][:2]
        if annotation in aligned:
            return aligned[annotation][0], aligned[annotation][1]
        annotation = referring[annotation][0]
    raise ValueError("its annotations refer to each other in a circle")
