"""ELAN's files: the annotations of each tier, with their times and in their spoken order."""

import contextlib
import io
import math
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree.ElementTree import ParseError
from xml.parsers import expat

from pympi import Elan

from deepspeech_app.corpora.recordings import Link, check_size
from deepspeech_app.corpora.tiers import DRAFTS_NOTE, Tier, segment
from deepspeech_app.errors import UserError
from deepspeech_app.text.encoding import open_bytes

_MAX_DEPTH = 100  # of annotations that refer to others
_CIRCLE = "its annotations refer to each other in a circle"


class _Place(NamedTuple):
    """Where an annotation is spoken."""

    slots: tuple[str, str]  # of the stretch that it is, or is a part of
    order: tuple[int, ...]  # in that stretch: its word's number, then its morpheme's, and so on


def load_elan(path: Path) -> tuple[list[Tier], list[Link]]:
    """A file's tiers, and the recordings that it names."""
    check_size(path)
    try:
        _refuse_doctype(path)
        with contextlib.redirect_stdout(io.StringIO()):  # it remarks on newer versions
            eaf = Elan.Eaf(str(path))
        places = _places(eaf)
        tiers = [_tier(eaf, name, places) for name in eaf.tiers]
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
    return tiers, links


def _refuse_doctype(path: Path) -> None:
    """Refuse the one place for entities, which can name other files or expand without end."""

    def refuse(*_: object) -> None:
        raise UserError(f"{path} has a DOCTYPE, which ELAN never writes and is not read.")

    parser = expat.ParserCreate()
    parser.StartDoctypeDeclHandler = refuse
    with open_bytes(path, "ELAN file") as file:
        parser.ParseFile(file)


def _tier(eaf: Any, name: str, places: dict[str, _Place]) -> Tier:
    """A tier's stretches. Parts with no times of their own, such as words, are joined."""
    aligned, referring, attributes, _ = eaf.tiers[name]
    texts = {key: text for key, (_, _, text, _) in aligned.items()}
    texts |= {key: text for key, (_, text, _, _) in referring.items()}
    parts: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for key in sorted(texts, key=lambda key: places[key].order):
        parts[places[key].slots].append(key)

    def seconds(slot: str) -> float:
        return math.nan if eaf.timeslots[slot] is None else float(eaf.timeslots[slot] / 1000)

    in_order = sorted(parts, key=lambda slots: eaf.timeslots[slots[0]] or 0)
    segments = [
        segment(seconds(a), seconds(b), " ".join(texts[key] for key in parts[a, b]), parts[a, b][0])
        for a, b in in_order
    ]
    notes = (text or "" for title, text in eaf.properties if title == DRAFTS_NOTE)
    return Tier(
        name,
        segments,
        _participant(eaf, name),
        attributes.get("LINGUISTIC_TYPE_REF"),
        drafts=frozenset(" ".join(notes).split()),
        is_divided=len(parts) < len(texts),
    )


def _participant(eaf: Any, name: str) -> str | None:
    """A tier's own, or that of the nearest tier above it which has one."""
    attributes = eaf.tiers[name][2]
    for _ in range(_MAX_DEPTH):
        if attributes.get("PARTICIPANT") or attributes.get("PARENT_REF") not in eaf.tiers:
            break
        attributes = eaf.tiers[attributes["PARENT_REF"]][2]
    return attributes.get("PARTICIPANT") or None


def _places(eaf: Any) -> dict[str, _Place]:
    """Each annotation's place. The order in which the file stores them means nothing."""
    timed: dict[str, _Place] = {}
    parents: dict[str, str] = {}
    numbers: dict[str, int] = {}
    for aligned, referring, *_ in eaf.tiers.values():
        timed |= _timed_places(aligned, eaf.timeslots)
        parents |= {key: parent for key, (parent, *_) in referring.items()}
        previous = {key: before or None for key, (_, _, before, _) in referring.items()}
        in_order = (key for chain in _chains(previous) for key in chain)
        numbers |= {key: number for number, key in enumerate(in_order)}

    def place(key: str) -> _Place:
        order: tuple[int, ...] = ()
        while key not in timed:
            if len(order) == _MAX_DEPTH:
                raise ValueError(_CIRCLE)
            order = (numbers[key], *order)
            key = parents[key]
        return _Place(timed[key].slots, timed[key].order + order)

    return timed | {key: place(key) for key in parents}


def _timed_places(aligned: dict[str, Any], times: dict[str, int | None]) -> dict[str, _Place]:
    """Annotations that meet at a slot without a time are parts of one stretch."""
    ending_at = {last: key for key, (_, last, *_) in aligned.items() if times[last] is None}
    previous = {key: ending_at.get(first) for key, (first, *_) in aligned.items()}
    places: dict[str, _Place] = {}
    for chain in _chains(previous):
        slots = aligned[chain[0]][0], aligned[chain[-1]][1]
        places |= {key: _Place(slots, (number,)) for number, key in enumerate(chain)}
    return places


def _chains(previous: dict[str, str | None]) -> Iterator[list[str]]:
    """The runs of annotations in which each one names the one before it."""
    followers: defaultdict[str | None, list[str]] = defaultdict(list)
    for key, before in previous.items():
        followers[before].append(key)
    orphans = [key for key, before in previous.items() if before and before not in previous]
    for first in followers.pop(None, []) + orphans:
        chain = []
        waiting = [first]
        while waiting:
            chain.append(waiting.pop())
            waiting += reversed(followers.pop(chain[-1], []))
        yield chain
    if followers.keys() & previous.keys():
        raise ValueError(_CIRCLE)
