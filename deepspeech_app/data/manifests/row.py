"""Making a clip from the cells of one row of a manifest."""

import logging
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath
from typing import Any

from deepspeech_app.clip import Clip, Member
from deepspeech_app.data.manifests.columns import Columns, RowError, unknown_times
from deepspeech_app.data.manifests.locating import locate
from deepspeech_app.data.manifests.own_columns import Cells, is_draft, own_columns
from deepspeech_app.errors import StoreError, UserError, warn_first_few
from deepspeech_app.storage.store import is_remote
from deepspeech_app.text.encoding import open_text

log = logging.getLogger(__name__)

MAX_CHARACTERS = 1_000_000  # in a line, or in a transcript's file
PLACE_KEYS = ("shard", "byte_offset", "bytes", "crc32")  # of a packed row's audio

_SECONDS = re.compile(r"(?:(?:(\d+):)?(\d+):)?(\d+(?:[.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?")
# Only where a decimal mark follows, or it is a space: 1,000 alone is one second.
_THOUSANDS = re.compile(r"(?<=\d)(?:,(?=\d{3}\.\d)|\.(?=\d{3},\d)|\s(?=\d{3}\b))")
_CHANNELS = {"a": 0, "b": 1, "l": 0, "r": 1, "left": 0, "right": 1}
# What a packed row has besides the user's own columns.
_PACKED_KEYS = {*PLACE_KEYS, "fingerprint", "cut_from", "cut_channel"}
_PACKED_KEYS |= {"audio_filepath", "text", "duration", "speaker"}
_INVALID_CHARACTERS = re.compile("[\x00\ud800-\udfff]")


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
    _shards: dict[str, str] = field(default_factory=dict)

    def shard_address(self, name: str) -> str:
        """Where a shard is found, or else its name. Many rows share one, so it is remembered."""
        if name not in self._shards:
            self._shards[name] = locate(name, self.manifest) or name
        return self._shards[name]

    def bad_row(self, line: int, problem: str) -> Clip:
        """What stands for a row that cannot be parsed."""
        return Clip("", manifest=self.manifest, line=line, problem=problem)

    def account_for(
        self, names: tuple[str, ...], columns: Columns, line: int, has_times: bool = True
    ) -> None:
        """Note the columns that are not read, and warn of those that look like times."""
        if names in self._headers:
            return
        self._headers.add(names)
        used = {name for name, _ in columns.values()}
        new = [name for name in names if name and name not in used and name not in self.unused]
        self.unused |= dict.fromkeys(new)
        if not has_times:
            return
        for name in unknown_times(new):
            self.warn(
                f'{self.manifest}:{line}: "{name}" looks like a time, and is not used. To cut the '
                'audio by it, name it "start", "end" or "duration", with "_ms" for milliseconds.'
            )


def make_clip(line: int, entry: Cells, columns: Columns, reading: Reading, root: str = "") -> Clip:
    """The clip that a row's cells describe. `root` is prepended to relative paths."""
    path = _string(entry, columns["audio"][0]).strip()
    if root:
        path = os.path.join(root, path)
    if not path:
        raise RowError("it names no audio file")
    text = _text(entry, columns, path, root, reading) if reading.needs_text else ""
    offset, duration = _times(entry, columns)
    if offset is not None and duration is None and "end" in columns:
        reading.warn(f"{reading.manifest}:{line}: it has no end, so it runs to the end of {path}.")
    speaker = entry.get(columns["speaker"][0]) if "speaker" in columns else None
    split = entry.get(columns["split"][0]) if "split" in columns else None
    return Clip(
        path,
        offset,
        duration,
        channel=_channel(entry, columns["channel"][0]) if "channel" in columns else None,
        text=text,
        speaker=_name(speaker) or None,
        is_draft=is_draft(entry, text),
        manifest=reading.manifest,
        line=line,
        split=_name(split).lower(),
        own_columns=own_columns(entry, columns) if reading.keeps_columns else None,
        column_names=columns if reading.keeps_columns else None,
    )


def _times(entry: Cells, columns: Columns) -> tuple[float | None, float | None]:
    """A row's offset and duration. An end counts for more than a duration."""
    duration = _seconds(entry, *columns["duration"]) if "duration" in columns else None
    offset = _seconds(entry, *columns["offset"]) if "offset" in columns else None
    end = _seconds(entry, *columns["end"]) if "end" in columns else None
    if end is None:
        return offset, duration
    if offset is None and "offset" in columns:
        raise RowError(f'it has an end, and its "{columns["offset"][0]}" is empty')
    offset = offset or 0.0
    if end <= offset:
        raise RowError(f"it ends at {end:g} s, before it starts at {offset:g} s")
    return offset, end - offset


def _name(cell: object) -> str:
    return "" if cell is None else str(cell).strip()


def _text(entry: Cells, columns: Columns, audio: str, root: str, reading: Reading) -> str:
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
    if name.stem == PureWindowsPath(audio).stem or (found and not is_remote(found)):
        return True
    return not reading.has_plain_text and (" " not in text or len(name.parts) > 1)


def _channel(entry: Cells, name: str) -> int | None:
    if (value := entry.get(name)) in (None, ""):
        return None
    if (word := str(value).strip().casefold()) in _CHANNELS:
        return _CHANNELS[word]
    if not (number := re.fullmatch(r"([0-9]{1,3})([.,]0+)?", word)):
        raise RowError(
            f'"{name}" is {value!r:.40}, not a number from 0. If it is a label, rename it'
        )
    return int(number[1])


def is_packed(entry: Cells) -> bool:
    """Whether a row is in the form that `pack` writes."""
    return "shard" in entry and "byte_offset" in entry and "crc32" in entry


def make_packed_clip(line: int, entry: Cells, reading: Reading) -> Clip:
    """The clip of a packed row. Its path, offset and channel say where it was cut from."""
    path = _string(entry, "audio_filepath")
    text = _string(entry, "text")
    if entry["shard"] is None:
        return reading.bad_row(line, str(entry.get("problem")))._replace(path=path, text=text)
    start = entry["byte_offset"]
    size: Any = entry.get("bytes")
    crc32 = entry["crc32"]
    digest: Any = entry.get("fingerprint")
    duration = _seconds(entry, "duration", 1)
    cut = entry.get("cut_from")
    # Written out, since a loop here costs seconds on a million rows.
    are_whole = type(start) is type(size) is type(crc32) is type(digest) is int
    is_in_range = are_whole and 0 <= start | size | crc32 | digest < 2**62
    if not (duration and is_in_range and (cut is None or _is_pair_of_numbers(cut))):
        raise RowError("it is not as `pack` wrote it")
    offset, stated_duration = cut or (None, None)
    shard = reading.shard_address(_string(entry, "shard"))
    own = None
    if reading.keeps_columns:
        own = {name: cell for name, cell in entry.items() if name not in _PACKED_KEYS}
    return Clip(
        path,
        offset,
        duration,
        channel=_channel(entry, "cut_channel"),
        digest=digest,
        member=Member(shard, start, size, crc32, stated_duration),
        text=text,
        speaker=_name(entry.get("speaker")) or None,
        is_draft=is_draft(entry, text),
        manifest=reading.manifest,
        line=line,
        split=_name(entry.get("split")),
        own_columns=own,
    )


def _is_pair_of_numbers(cell: object) -> bool:
    return type(cell) is list and len(cell) == 2 and {*map(type, cell)} <= {int, float}


def _string(entry: Cells, name: str) -> str:
    value = entry.get(name)
    if not isinstance(value, str):
        raise RowError(f'"{name}" is missing, or is not text')
    if len(value) > MAX_CHARACTERS:
        raise RowError(f'"{name}" is longer than {MAX_CHARACTERS:,} characters')
    if ("\x00" in value or not value.isascii()) and _INVALID_CHARACTERS.search(value):
        raise RowError(f'"{name}" holds a broken character')
    return value


def _seconds(entry: Cells, name: str, unit: float) -> float | None:
    """A time: a number, or text such as 1:01.5 or 61,5. None if the cell is empty."""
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
        with open_text(found, "transcript") as file:
            text = file.read(MAX_CHARACTERS + 1)
    except StoreError:
        raise  # it says nothing about this row
    except UserError as error:
        raise RowError(str(error).rstrip(".")) from error
    if len(text) > MAX_CHARACTERS:
        raise RowError(f"{path} is longer than {MAX_CHARACTERS:,} characters")
    return " ".join(text.split())
