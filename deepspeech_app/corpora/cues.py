"""The cues of an SRT, WebVTT, ASS or SSA file, as lines of plain text with their times."""

import html
import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import pysubs2

from deepspeech_app.errors import UserError, warn_first_few

log = logging.getLogger(__name__)

SUBSTATION_SUFFIXES = (".ass", ".ssa")

_TIME = r"(-?)(?:(\d{1,4}):)?(\d{1,2}):(\d{1,2})(?:[.,:](\d{1,9}))?(?!\d)"
_TIMES = re.compile(rf"\s*{_TIME}\s*[-\u2013\u2014]+\s*>\s*{_TIME}(?!\S)")
_MEANT_AS_TIMES = re.compile(r"\W*\d+:\S*\s*-->")
_NOT_A_CUE = re.compile(r"(WEBVTT|NOTE|STYLE|REGION)\b")
_VOICE = re.compile(r"<v(?:\.[^\s<>]*)?\s([^<>]+)>")
_LINE_BREAK = re.compile(r"<br\s*/?>|\\N", re.IGNORECASE)
_TAG = re.compile(r"<rt>[^<]*</rt>|</?[A-Za-z][^<>]*>|<[ /]*[ibus] *>|<\d+:[\d:.,]+>|\{[^{}]*\}")
_DIRECTION_MARKS = re.compile("[\u200e\u200f\u202a-\u202e]")


@dataclass(frozen=True)
class Cue:
    """Text that is on the screen between two times."""

    start: float
    end: float
    text: str  # a line for each row on the screen, so an empty top row gives an empty first line
    voice: str | None
    where: str  # for messages
    marked_up: str  # the text with its tags


def read_cues(path: Path, content: str) -> list[Cue]:
    """Parse a file's content, in the format that its suffix names."""
    if path.suffix.lower() in SUBSTATION_SUFFIXES:
        return _substation_cues(path, content)
    return list(_srt_or_vtt_cues(path, content.split("\n")))


def _substation_cues(path: Path, content: str) -> list[Cue]:
    try:
        events = pysubs2.SSAFile.from_string(content, format_=path.suffix[1:].lower())
    except (pysubs2.Pysubs2Error, LookupError, TypeError, ValueError) as error:
        raise UserError(f"{path} is a damaged subtitle file: {error}.") from error
    cues = []
    for event in sorted(events.get_text_events()):
        start = event.start / 1000
        where = f"{path}, at {start:g} s"
        voice = event.name.strip() or None
        cues.append(Cue(start, event.end / 1000, _tidy(event.plaintext), voice, where, event.text))
    return cues


def _srt_or_vtt_cues(path: Path, lines: list[str]) -> Iterator[Cue]:
    """pysubs2 would drop a last line that is a number, and add a VTT file's notes to its cues."""
    heads = [n for n, line in enumerate(lines) if _TIMES.match(line) or _MEANT_AS_TIMES.match(line)]
    if not heads:
        return
    is_numbered = heads[0] > 0 and lines[heads[0] - 1].strip().isdecimal()
    stops = [_start_of_cue(lines, head, is_numbered) for head in heads]
    _report_strays(path, _blocks(lines, 0, stops[0]))
    for head, stop in zip(heads, [*stops[1:], len(lines)], strict=True):
        blocks = _blocks(lines, head + 1, stop)
        text = ""
        if blocks and _is_text_of_cue(*blocks[0], head):
            first, text = blocks.pop(0)
            if first > head + 1:
                text = f"\n{text}"  # an empty top row
        _report_strays(path, blocks)
        where = f"{path}:{head + 1}"
        if times := _TIMES.match(lines[head]):
            start = _seconds(*times.groups()[:5])
            end = _seconds(*times.groups()[5:])
            yield Cue(start, end, _plain(text), _voice(text), where, text)
        else:
            warn_first_few(log, "%s: %.60r are not valid times. Left out.", where, lines[head])


def _start_of_cue(lines: list[str], head: int, is_numbered: bool) -> int:
    """The line of the number or name above a cue's times, or else that of the times."""
    if head == 0 or not lines[head - 1].strip():
        return head
    follows_blank = head == 1 or not lines[head - 2].strip()
    # Some files lack the blank lines between their cues.
    is_number = is_numbered and lines[head - 1].strip().isdecimal()
    return head - 1 if follows_blank or is_number else head


def _blocks(lines: list[str], start: int, stop: int) -> list[tuple[int, str]]:
    """The runs of lines between empty ones, each with the index of its first line."""
    blocks = []
    for _, run in groupby(range(start, stop), lambda n: bool(lines[n])):
        numbers = list(run)
        if (text := "\n".join(lines[n] for n in numbers)).strip():
            blocks.append((numbers[0], text))
    return blocks


def _is_text_of_cue(first: int, text: str, head: int) -> bool:
    """Converters write an empty top row as an empty line, which would otherwise end the cue."""
    if first == head + 1:
        return True
    is_damaged_cue = text.partition("\n")[0].strip().isdecimal()
    return first == head + 2 and not (is_damaged_cue or _NOT_A_CUE.match(text))


def _report_strays(path: Path, blocks: list[tuple[int, str]]) -> None:
    for first, text in blocks:
        if not _NOT_A_CUE.match(text.lstrip()):
            warn_first_few(log, "%s:%d: %.60r has no times. Left out.", path, first + 1, text)


def _seconds(sign: str, hours: str | None, minutes: str, seconds: str, part: str | None) -> float:
    whole = 3600 * int(hours or 0) + 60 * int(minutes) + int(seconds)
    return float(f"{sign}{whole}.{part or 0}")


def _voice(text: str) -> str | None:
    voices = {html.unescape(name).strip() for name in _VOICE.findall(text)}
    return voices.pop() if len(voices) == 1 else None


def _plain(text: str) -> str:
    text = _LINE_BREAK.sub("\n", text).replace("\\h", " ")
    return _tidy(html.unescape(_TAG.sub("", text)))


def _tidy(text: str) -> str:
    lines = _DIRECTION_MARKS.sub("", text).rstrip().split("\n")
    return "\n".join(" ".join(line.split()) for line in lines)
