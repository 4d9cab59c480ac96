"""One row of a manifest, from its cells."""

import logging
import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

from deepspeech_app.data.manifests.columns import (
    TIMES,
    Columns,
    RowError,
    unknown_times,
    unused_columns,
)
from deepspeech_app.data.manifests.own_columns import Cells, is_draft, own_columns
from deepspeech_app.errors import StoreError, UserError, warn_first_few
from deepspeech_app.storage.files import join_address
from deepspeech_app.storage.store import is_remote
from deepspeech_app.text.encoding import open_text

log = logging.getLogger(__name__)

MAX_CHARACTERS = 1_000_000  # in a line, or in a transcript's file

_SECONDS = re.compile(r"(?:(?:(\d+):)?(\d+):)?(\d+(?:[.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?")
# Only where a decimal mark follows, or it is a space: 1,000 alone is one second.
_THOUSANDS = re.compile(r"(?<=\d)(?:,(?=\d{3}\.\d)|\.(?=\d{3},\d)|\s(?=\d{3}\b))")
_CHANNELS = {"a": 0, "b": 1, "l": 0, "r": 1, "left": 0, "right": 1}
_INVALID_CHARACTERS = re.compile("[\x00\ud800-\udfff]")


class Member(NamedTuple):
    """Where `pack` put a row's audio."""

    shard: str  # relative to the manifest
    start: int
    size: int
    crc32: int
    fingerprint: int  # of the file that it came from
    cut_from: tuple[float, float] | None  # the offset and duration that the row had there


class Row(NamedTuple):
    line: int
    path: str = ""  # as written
    text: str = ""
    duration: float | None = None
    offset: float | None = None  # with one, the row is a segment of its file
    speaker: str | None = None
    problem: str | None = None
    member: Member | None = None
    channel: int | None = None
    was_title: bool = False  # format version 1 passed over this line, and its runs lack the row
    split: str = ""  # as its own column names it, in lower case
    is_draft: bool = False  # a model wrote its text
    own_columns: Cells | None = None  # if the reading keeps them

    @property
    def segment(self) -> tuple[float | None, float | None]:
        """The offset and duration in the file that `path` names, even if the row is packed."""
        return (self.member and self.member.cut_from) or (self.offset, self.duration)


def _log_warning(message: str) -> None:
    warn_first_few(log, "%s", message)


@dataclass
class Reading:
    """One pass over a manifest, with what it finds besides rows."""

    manifest: str
    warn: Callable[[str], None] = _log_warning
    audio_folder: Path | None = None  # for the audio inside a manifest; by default, a cache
    unused: dict[str, None] = field(default_factory=dict)  # the names of the columns not read
    needs_text: bool = True  # without it, as for `transcribe`, any text is passed over
    keeps_columns: bool = False  # the rows will be written out again
    has_plain_text: bool = False  # in its text column, and not the names of files
    _headers: set[tuple[str, ...]] = field(default_factory=set)

    def account_for(
        self, names: tuple[str, ...], columns: Columns, line: int, has_times: bool = True
    ) -> None:
        if names in self._headers:
            return
        self._headers.add(names)
        new = [name for name in unused_columns(names, columns) if name not in self.unused]
        self.unused |= dict.fromkeys(new)
        for name in unknown_times(new) if has_times else []:
            self.warn(
                f'{self.manifest}:{line}: "{name}" looks like a time, and is not used. To cut the '
                'audio by it, name it "start", "end" or "duration", with "_ms" for milliseconds.'
            )


def make_row(
    line: int, entry: Mapping[str, Any], columns: Columns, reading: Reading, root: str = ""
) -> Row:
    """`root` is prepended to relative paths."""
    path = os.path.join(root, _string(entry, columns["audio"][0]).strip())
    if not path:
        raise RowError("it names no audio file")
    text = _text(entry, columns, path, root, reading) if reading.needs_text else ""
    duration, offset, end = (
        _seconds(entry, *columns[name]) if name in columns else None for name in TIMES
    )
    if offset is not None and end is None and duration is None and "end" in columns:
        reading.warn(f"{reading.manifest}:{line}: it has no end, so it runs to the end of {path}.")
    if end is not None:
        if offset is None and "offset" in columns:
            raise RowError(f'it has an end, and its "{columns["offset"][0]}" is empty')
        offset = offset or 0.0
        if end <= offset:
            raise RowError(f"it ends at {end:g} s, before it starts at {offset:g} s")
        duration = end - offset
    speaker = entry.get(columns["speaker"][0]) if "speaker" in columns else None
    channel = _channel(entry, columns["channel"][0]) if "channel" in columns else None
    split = entry.get(columns["split"][0]) if "split" in columns else None
    return Row(
        line,
        path,
        text,
        duration,
        offset,
        _name(speaker) or None,
        channel=channel,
        split=_name(split).lower(),
        is_draft=is_draft(entry, text),
        own_columns=own_columns(entry, columns) if reading.keeps_columns else None,
    )


def _name(cell: object) -> str:
    return "" if cell is None else str(cell).strip()


def _text(
    entry: Mapping[str, Any], columns: Columns, audio: str, root: str, reading: Reading
) -> str:
    text = _string(entry, columns["text" if "text" in columns else "text_file"][0])
    if "text" in columns and not _names_a_file(text, audio, root, reading):
        return text
    if not text.strip():
        raise RowError("it names no transcript")
    return _read_transcript(os.path.join(root, text.strip()), reading.manifest)


def _names_a_file(text: str, audio: str, root: str, reading: Reading) -> bool:
    """A text column may name files, as the predecessor's does, or hold "open notes.txt"."""
    if not text.endswith(".txt"):
        reading.has_plain_text = True
        return False
    name = PureWindowsPath(text)  # it splits at both kinds of slash
    found = locate(os.path.join(root, text.strip()), reading.manifest)
    if name.stem == PureWindowsPath(audio).stem or (found and not is_remote(found[0])):
        return True
    return not reading.has_plain_text and (" " not in text or len(name.parts) > 1)


def _channel(entry: Mapping[str, Any], name: str) -> int | None:
    if (value := entry.get(name)) in (None, ""):
        return None
    if (word := str(value).strip().casefold()) in _CHANNELS:
        return _CHANNELS[word]
    if not (number := re.fullmatch(r"([0-9]{1,3})([.,]0+)?", word)):
        raise RowError(
            f'"{name}" is {value!r:.40}, not a number from 0. If it is a label, rename it'
        )
    return int(number[1])


def make_packed_row(line: int, entry: Mapping[str, Any]) -> Row:
    path, text = _string(entry, "audio_filepath"), _string(entry, "text")
    if entry["shard"] is None:
        return Row(line, path, text, problem=str(entry.get("problem")))
    numbers: Any = (
        entry["byte_offset"],
        entry.get("bytes"),
        entry["crc32"],
        entry.get("fingerprint"),
    )
    duration, cut = _seconds(entry, "duration", 1), entry.get("cut_from")
    is_cut_valid = cut is None or (
        type(cut) is list and [type(x) in (int, float) for x in cut] == [True] * 2
    )
    start, size, crc32, fingerprint = numbers
    # Written out, since a loop here costs seconds on a million rows.
    are_whole = type(start) is type(size) is type(crc32) is type(fingerprint) is int
    is_in_range = are_whole and 0 <= start | size | crc32 | fingerprint < 2**62
    if not (duration and is_cut_valid and is_in_range):
        raise RowError("it is not as `pack` wrote it")
    member = Member(_string(entry, "shard"), start, size, crc32, fingerprint, cut and tuple(cut))
    channel = _channel(entry, "cut_channel")
    return Row(
        line,
        path,
        text,
        duration,
        speaker=_name(entry.get("speaker")) or None,
        member=member,
        channel=channel,
        split=_name(entry.get("split")),
        is_draft=is_draft(entry, text),
    )


def _string(entry: Mapping[str, Any], name: str) -> str:
    value = entry.get(name)
    if not isinstance(value, str):
        raise RowError(f'"{name}" is missing, or is not text')
    if len(value) > MAX_CHARACTERS:
        raise RowError(f'"{name}" is longer than {MAX_CHARACTERS:,} characters')
    if ("\x00" in value or not value.isascii()) and _INVALID_CHARACTERS.search(value):
        raise RowError(f'"{name}" holds a broken character')
    return value


def _seconds(entry: Mapping[str, Any], name: str, unit: float) -> float | None:
    value = seconds = entry.get(name)
    if isinstance(value, str) and (match := _SECONDS.fullmatch(_THOUSANDS.sub("", value.strip()))):
        hours, minutes, number, exponent = match.groups()
        seconds = float(number.replace(",", ".") + (exponent or ""))
        seconds += 60 * float(minutes or 0) + 3600 * float(hours or 0)
    elif value is None or value == "":
        return None
    if not isinstance(seconds, int | float) or isinstance(seconds, bool) or not 0 <= seconds < 1e12:
        raise RowError(f'"{name}" is {value!r:.40}, not a number of seconds')
    return seconds * unit


def _read_transcript(path: str, manifest: str) -> str:
    found = locate(path, manifest)
    if found is None:
        raise RowError(f"the transcript {path} does not exist")
    try:
        with open_text(found[0], "transcript") as file:
            text = file.read(MAX_CHARACTERS + 1)
    except StoreError:
        raise  # it says nothing about this row
    except UserError as error:
        raise RowError(str(error).rstrip(".")) from error
    if len(text) > MAX_CHARACTERS:
        raise RowError(f"{path} is longer than {MAX_CHARACTERS:,} characters")
    return " ".join(text.split())


def locate(path: str, manifest: str) -> tuple[str, int] | None:
    """A file and its size. The manifest's folder is tried first, then the working directory.

    A file in a bucket is not looked for, and its size is given as 0.
    """
    if is_remote(path):
        return path, 0
    if is_remote(manifest) and not os.path.isabs(path):
        return join_address(_folder(manifest), path.replace("\\", "/")), 0
    for spelling in _spellings(path):
        for candidate in (os.path.join(_folder(manifest), spelling), spelling):
            try:
                return candidate, os.stat(candidate).st_size
            except (OSError, ValueError):
                continue
    return None


def _spellings(path: str) -> Iterable[str]:
    yield path
    # Allow for Windows' backslashes, and for macOS, which stores file names in NFD.
    path = os.path.expanduser(path.replace("\\", "/"))
    yield from (path, unicodedata.normalize("NFC", path), unicodedata.normalize("NFD", path))


_folder = lru_cache(maxsize=64)(os.path.dirname)
