"""Adding tiers to an ELAN or Praat file. All that it holds stays, even what we do not read."""

import heapq
import re
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from deepspeech_app.corpora.annotation_writers import (
    drafts_comment,
    media_link,
    note_drafts_in_eaf,
    one_line,
    xml_text,
)
from deepspeech_app.corpora.recordings import Link
from deepspeech_app.corpora.textgrid import read_head
from deepspeech_app.corpora.tiers import Interval, Segment
from deepspeech_app.text.encoding import open_text

# The order in which ELAN's schema wants a document's parts, as far as it matters here.
_PARTS = ("HEADER", "TIME_ORDER", "TIER", "LINGUISTIC_TYPE", "LOCALE", "LANGUAGE", "CONSTRAINT")


class Addition(NamedTuple):
    """A new tier: for each segment of its parent, the intervals that it has there."""

    name: str
    parent: str
    entries: list[tuple[Segment, list[Interval]]]
    is_draft: bool  # a model wrote its words


def _drafted(additions: list[Addition]) -> Iterator[list[str]]:
    for addition in additions:
        if addition.is_draft:
            yield [text for _, intervals in addition.entries for _, _, text in intervals]


def eaf_with(path: Path, additions: list[Addition], is_timed: bool, link: Link | None) -> str:
    """The file's text with dependent tiers: timed ones, or one annotation for each of theirs.

    `link` is one more recording for it to name.
    """
    builder = ElementTree.TreeBuilder(insert_comments=True, insert_pis=True)
    root = ElementTree.parse(path, ElementTree.XMLParser(target=builder)).getroot()
    for header in root.iterfind("HEADER"):
        note_drafts_in_eaf(header, _drafted(additions))
    document = _Eaf(root)
    if link:
        document.add_link(link, path.parent)
    kind = document.add_type("Included_In" if is_timed else "Symbolic_Association", is_timed)
    for name, parent, entries, _ in additions:
        tier = document.add_tier(name, parent, kind, is_timed)
        for segment, intervals in entries:
            for start, end, text in intervals:
                if is_timed:
                    slots = {
                        "TIME_SLOT_REF1": document.slot(start),
                        "TIME_SLOT_REF2": document.slot(end),
                    }
                    document.annotate(tier, "ALIGNABLE_ANNOTATION", text, slots)
                else:
                    document.annotate(tier, "REF_ANNOTATION", text, {"ANNOTATION_REF": segment.id})
    return document.text()


class _Eaf:
    def __init__(self, root: Element) -> None:
        self._root = root
        self._tiers = {tier.get("TIER_ID"): tier for tier in root.iterfind("TIER")}
        self._slots: list[Element] = []
        self._last_used = root.find("HEADER/PROPERTY[@NAME='lastUsedAnnotationId']")
        names = [each.get("ANNOTATION_ID", "") for each in root.iterfind("TIER/ANNOTATION/*")]
        if self._last_used is not None:
            names.append(self._last_used.text or "")
        self._numbers = _numbers_after(names)
        slots = root.iterfind("TIME_ORDER/TIME_SLOT")
        self._slot_numbers = _numbers_after([each.get("TIME_SLOT_ID", "") for each in slots])

    def add_link(self, link: Link, folder: Path) -> None:
        facts = media_link(link.address, folder)
        if link.origin:
            facts["TIME_ORIGIN"] = f"{1000 * link.origin:.0f}"
        for header in self._root.iterfind("HEADER"):
            place = len(header.findall("MEDIA_DESCRIPTOR"))
            header.insert(place, Element("MEDIA_DESCRIPTOR", facts))

    def add_type(self, constraint: str, is_timed: bool) -> str:
        """A linguistic type of our own, since theirs may have a vocabulary. Gives its name."""
        taken = {each.get("LINGUISTIC_TYPE_ID") for each in self._root.iterfind("LINGUISTIC_TYPE")}
        base = "aligned words" if is_timed else "model draft"
        names = (f"{base} {number}" if number > 1 else base for number in count(1))
        name = next(each for each in names if each not in taken)
        facts = {"LINGUISTIC_TYPE_ID": name, "CONSTRAINTS": constraint}
        self._add_part("LINGUISTIC_TYPE", facts | {"TIME_ALIGNABLE": str(is_timed).lower()})
        if self._root.find(f"CONSTRAINT[@STEREOTYPE='{constraint}']") is None:
            self._add_part("CONSTRAINT", {"STEREOTYPE": constraint, "DESCRIPTION": ""})
        return name

    def add_tier(self, name: str, parent: str, kind: str, is_timed: bool) -> Element:
        """Only a tier with times of its own can hold a timed one, and the topmost always has."""
        above = self._tiers[parent]
        kept = {
            key: above.attrib[key] for key in ("PARTICIPANT", "LANG_REF") if key in above.attrib
        }
        for _ in self._tiers if is_timed else ():  # a damaged file may go round in a circle
            above = self._tiers.get(above.get("PARENT_REF"), above)
        facts = {
            "TIER_ID": name,
            "LINGUISTIC_TYPE_REF": kind,
            "PARENT_REF": above.attrib["TIER_ID"],
        }
        return self._add_part("TIER", facts | kept)

    def slot(self, seconds: float) -> str:
        name = f"ts{next(self._slot_numbers)}"
        self._slots.append(
            Element("TIME_SLOT", TIME_SLOT_ID=name, TIME_VALUE=f"{1000 * seconds:.0f}")
        )
        self._slots[-1].tail = "\n        "
        return name

    def annotate(self, tier: Element, kind: str, text: str, facts: dict[str, str]) -> None:
        number = next(self._numbers)
        annotation = SubElement(
            SubElement(tier, "ANNOTATION"), kind, facts, ANNOTATION_ID=f"a{number}"
        )
        SubElement(annotation, "ANNOTATION_VALUE").text = one_line(text)
        if self._last_used is not None:  # or ELAN would give our numbers out again
            self._last_used.text = str(number)

    def text(self) -> str:
        for tier in self._root.iterfind("TIER"):
            if tier.get("TIER_ID") not in self._tiers:
                ElementTree.indent(tier, "    ", 1)
        if (order := self._root.find("TIME_ORDER")) is not None:
            # Theirs keep their order, which is all that places a slot with no time.
            order[:] = list(heapq.merge(order, sorted(self._slots, key=_time), key=_time))
        return xml_text(self._root)

    def _add_part(self, tag: str, facts: dict[str, str]) -> Element:
        earlier = _PARTS[: _PARTS.index(tag) + 1]
        place = max(number for number, part in enumerate(self._root, 1) if part.tag in earlier)
        self._root.insert(place, part := Element(tag, facts))
        part.tail = "\n    "
        return part


def _time(slot: Element) -> float:
    return float(slot.get("TIME_VALUE") or -1)


def _numbers_after(names: list[str]) -> Iterator[int]:
    numbers = (int(found[0]) for name in names if (found := re.search(r"\d{1,15}(?=\s*$)", name)))
    return count(1 + max(numbers, default=0))


def textgrid_with(path: Path, additions: list[Addition]) -> str:
    """The file's text with more interval tiers, in its own long or short form."""
    with open_text(path, "TextGrid") as file:
        content = file.read()
    head = read_head(path, content)
    size = str(head.tiers + len(additions))
    lines = [f"{content[: head.size.start]}{size}{content[head.size.stop :]}".rstrip()]
    is_long = content[: head.size.start].rstrip().endswith("=")

    def put(depth: int, label: str, value: object = None) -> None:
        if isinstance(value, str):
            value = '"{}"'.format(one_line(value).replace('"', '""'))
        if is_long:
            lines.append("    " * depth + (f"{label}:" if value is None else f"{label} = {value} "))
        elif value is not None:
            lines.append(str(value))

    for number, (name, _, entries, _) in enumerate(additions, head.tiers + 1):
        labelled = sorted(each for _, intervals in entries for each in intervals if each[2])
        intervals = list(_with_gaps(labelled, head.start, head.end))
        put(1, f"item [{number}]")
        put(2, "class", "IntervalTier")
        put(2, "name", name)
        put(2, "xmin", intervals[0][0])
        put(2, "xmax", intervals[-1][1])
        put(2, "intervals: size", len(intervals))
        for place, interval in enumerate(intervals, 1):
            put(2, f"intervals [{place}]")
            for label, value in zip(("xmin", "xmax", "text"), interval, strict=True):
                put(3, label, value)
    return "\n".join([*lines, drafts_comment(_drafted(additions))])


def _with_gaps(intervals: list[Interval], time: float, end: float) -> Iterator[Interval]:
    """Praat's intervals leave no time out."""
    for interval in intervals:
        if time < interval[0]:
            yield time, interval[0], ""
        yield interval
        time = interval[1]
    if time < end or not intervals:
        yield time, end, ""
