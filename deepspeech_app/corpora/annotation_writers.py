"""Writing timed rows for ELAN and Praat, with tiers of utterances, words and confidences.

An utterance holds only speech. One that had a comment or a label is whole on a fourth tier.
"""

import mimetypes
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from praatio.utilities import textgrid_io

from deepspeech_app.corpora.tiers import (
    CONFIDENCE,
    DRAFTS_NOTE,
    UTTERANCES,
    WORDS,
    WRITTEN,
    wording,
)
from deepspeech_app.corpora.timed_clip import TimedClip
from deepspeech_app.decoding.transcript import Span
from deepspeech_app.storage.store import is_remote

_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_SCHEMA = "http://www.mpi.nl/tools/elan/EAFv3.0.xsd"
_UNTIMED = "Symbolic_Association"
_CONSTRAINTS = {UTTERANCES: None, WORDS: "Included_In", CONFIDENCE: _UNTIMED, WRITTEN: _UNTIMED}


@dataclass
class _Track:
    """Rows of one speaker and channel that do not overlap."""

    speaker: str | None
    channel: int | None
    layer: int
    rows: list[TimedClip] = field(default_factory=list)

    def name(self, role: str) -> str:
        """The name of its tier for a role, in the form that `Tier` reads back."""
        name = f"{role}@{self.speaker}" if self.speaker else role
        if self.channel is not None:
            name += f" [channel {self.channel}]"
        return f"{name} [{self.layer + 1}]" if self.layer else name


def _tracks(rows: Iterable[TimedClip]) -> list[_Track]:
    tracks: dict[tuple[str | None, int | None, int], _Track] = {}
    for row in sorted(rows, key=lambda row: row.span.start):
        speaker = one_line(row.clip.speaker or "") or None
        for layer in count():
            key = speaker, row.clip.channel, layer
            taken = tracks.setdefault(key, _Track(*key)).rows
            if not taken or taken[-1].span.end <= row.span.start:
                taken.append(row)
                break
    return list(tracks.values()) or [_Track(None, None, 0)]


def one_line(text: str) -> str:
    """Text as an annotation can hold it."""
    return " ".join(_NOT_IN_XML.sub(" ", text).split())


def note_drafts_in_eaf(header: Element, tiers: Iterable[Iterable[str]]) -> None:
    """Say in the file that a model wrote the tiers with these texts. ELAN keeps a property."""
    if wordings := _wordings(tiers):
        SubElement(header, "PROPERTY", NAME=DRAFTS_NOTE).text = wordings


def drafts_comment(tiers: Iterable[Iterable[str]]) -> str:
    """The same note as a last line for a TextGrid."""
    wordings = _wordings(tiers)
    return f"! {DRAFTS_NOTE}: {wordings}\n" if wordings else ""


def _wordings(tiers: Iterable[Iterable[str]]) -> str:
    return " ".join(wording(map(one_line, texts)) for texts in tiers)


def _drafted(tracks: list[_Track]) -> Iterator[list[str]]:
    """The texts of the tiers of speech that a model wrote."""
    for track in tracks:
        if any(row.clip.is_draft for row in track.rows):
            yield [row.span.text for row in track.rows]
            yield [word.text for row in track.rows for word in _words(row)]


def _words(row: TimedClip) -> Iterator[Span]:
    """A row's words, without those of no length, which neither program allows."""
    return (word for word in row.words if word.end > word.start)


def textgrid_text(rows: Iterable[TimedClip], seconds: float) -> str:
    """The contents of a TextGrid file, for a recording that lasts `seconds`."""

    def interval(span: Span, text: str) -> tuple[float, float, str]:
        return span.start, span.end, one_line(text)

    tiers: dict[str, list[tuple[float, float, str]]] = {}
    tracks = _tracks(rows)
    for track in tracks:
        words = [word for row in track.rows for word in _words(row)]
        spans = [row.span for row in track.rows]
        tiers[track.name(UTTERANCES)] = [interval(span, span.text) for span in spans]
        tiers[track.name(WORDS)] = [interval(word, word.text) for word in words]
        tiers[track.name(CONFIDENCE)] = [interval(span, f"{span.confidence:.2f}") for span in spans]
        if written := [interval(row.span, row.written) for row in track.rows if row.written]:
            tiers[track.name(WRITTEN)] = written
    ends = (end for entries in tiers.values() for _, end, _ in entries)
    limits: dict[str, Any] = {"xmin": 0, "xmax": max(seconds, 0.001, *ends)}
    grid = [{"class": "IntervalTier", "name": n, "entries": e, **limits} for n, e in tiers.items()]
    text = textgrid_io.getTextgridAsStr({"tiers": grid, **limits}, "long_textgrid", True)
    return f"{text}{drafts_comment(_drafted(tracks))}"


def eaf_text(rows: Iterable[TimedClip], recording: str, folder: Path | None) -> str:
    """The contents of an ELAN file. `folder` is where it will be, for a relative link."""
    date = datetime.now().astimezone().isoformat(timespec="seconds")
    root = Element("ANNOTATION_DOCUMENT", AUTHOR="", DATE=date, FORMAT="3.0", VERSION="3.0")
    root.set("{http://www.w3.org/2001/XMLSchema-instance}noNamespaceSchemaLocation", _SCHEMA)
    header = SubElement(root, "HEADER", MEDIA_FILE="", TIME_UNITS="milliseconds")
    SubElement(header, "MEDIA_DESCRIPTOR", media_link(recording, folder))
    times = SubElement(root, "TIME_ORDER")
    numbers = count(1)

    def annotate(tier: Element, kind: str, text: str, **attributes: str) -> str:
        attributes["ANNOTATION_ID"] = f"a{next(numbers)}"
        annotation = SubElement(SubElement(tier, "ANNOTATION"), kind, attributes)
        SubElement(annotation, "ANNOTATION_VALUE").text = one_line(text)
        return attributes["ANNOTATION_ID"]

    def slot(seconds: float) -> str:
        name = f"ts{len(times) + 1}"
        SubElement(times, "TIME_SLOT", TIME_SLOT_ID=name, TIME_VALUE=str(round(1000 * seconds)))
        return name

    def timed(tier: Element, span: Span) -> str:
        slots = {"TIME_SLOT_REF1": slot(span.start), "TIME_SLOT_REF2": slot(span.end)}
        return annotate(tier, "ALIGNABLE_ANNOTATION", span.text, **slots)

    tracks = _tracks(rows)
    note_drafts_in_eaf(header, _drafted(tracks))
    for track in tracks:
        utterances = _tier(root, track, UTTERANCES)
        words = _tier(root, track, WORDS)
        confidences = _tier(root, track, CONFIDENCE)
        if any(row.written for row in track.rows):
            written = _tier(root, track, WRITTEN)
        for row in track.rows:
            parent = timed(utterances, row.span)
            annotate(confidences, "REF_ANNOTATION", f"{row.confidence:.2f}", ANNOTATION_REF=parent)
            for word in _words(row):
                timed(words, word)
            if row.written:
                annotate(written, "REF_ANNOTATION", row.written, ANNOTATION_REF=parent)
    times[:] = sorted(times, key=lambda each: int(each.attrib["TIME_VALUE"]))
    SubElement(header, "PROPERTY", NAME="lastUsedAnnotationId").text = str(next(numbers) - 1)
    _declare_types(root)
    ElementTree.indent(root)
    return xml_text(root)


def xml_text(root: Element) -> str:
    """A whole document, to be written as UTF-8."""
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def _tier(root: Element, track: _Track, role: str) -> Element:
    tier = SubElement(root, "TIER", TIER_ID=track.name(role), LINGUISTIC_TYPE_REF=role)
    if role != UTTERANCES:
        tier.set("PARENT_REF", track.name(UTTERANCES))
    if track.speaker:
        tier.set("PARTICIPANT", track.speaker)
    return tier


def _declare_types(root: Element) -> None:
    for role, constraint in _CONSTRAINTS.items():
        kind = SubElement(root, "LINGUISTIC_TYPE", LINGUISTIC_TYPE_ID=role)
        kind.set("TIME_ALIGNABLE", str(constraint != _UNTIMED).lower())
        if constraint:
            kind.set("CONSTRAINTS", constraint)
    for constraint in filter(None, dict.fromkeys(_CONSTRAINTS.values())):
        SubElement(root, "CONSTRAINT", STEREOTYPE=constraint, DESCRIPTION="")


def media_link(recording: str, folder: Path | None) -> dict[str, str]:
    """The attributes that link a recording. ELAN neither writes nor reads percent escapes."""
    links = {"MEDIA_URL": recording}
    if not is_remote(recording):
        path = Path(os.path.abspath(recording))
        links["MEDIA_URL"] = f"file:///{path.as_posix().lstrip('/')}"
        if folder:
            relative = os.path.relpath(path.parent.resolve() / path.name, folder.resolve())
            relative = Path(relative).as_posix()
            links["RELATIVE_MEDIA_URL"] = (
                relative if relative.startswith("../") else f"./{relative}"
            )
    links["MIME_TYPE"] = _media_type(recording)
    return {key: _NOT_IN_XML.sub("_", link) for key, link in links.items()}


def _media_type(recording: str) -> str:
    if recording.lower().endswith(".wav"):
        return "audio/x-wav"
    guess = mimetypes.guess_type(recording)[0] or ""
    return "video/*" if guess.startswith("video") else "audio/*"
