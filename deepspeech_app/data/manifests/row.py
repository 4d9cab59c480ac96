"""One row of a manifest, and the column names that are recognised."""

import os
import re
import unicodedata
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple, cast

from deepspeech_app.errors import StoreError, UserError
from deepspeech_app.storage.files import join_address
from deepspeech_app.storage.store import is_remote
from deepspeech_app.text.encoding import open_text

MAX_CHARACTERS = 1_000_000  # in a line, or in a transcript's file

# A field's first name takes priority. Two of its other names in one file are ambiguous.
_NAMES = {
    "audio": "audiofilepath audio audiopath audiofile audiofilename wav wavpath wavfile "
    "wavfilename path filepath file filename clip recording",
    "text": "text transcript transcription sentence wrd words",
    "text_file": "transcriptpath transcriptfile textpath textfile txtpath",
    "duration": "duration length seconds dur",
    "offset": "offset start starttime begin",
    "end": "end endtime stop",
    "speaker": "speaker speakerid spkid spk clientid",
}
_TIMES = ("duration", "offset", "end")
_UNITS = {"": 1.0, "s": 1.0, "sec": 1.0, "secs": 1.0, "seconds": 1.0, "ms": 0.001}
_FIELDS = {
    name + unit: (field, rank > 0, scale)
    for field, names in _NAMES.items()
    for rank, name in enumerate(names.split())
    for unit, scale in (_UNITS if field in _TIMES else {"": 1.0}).items()
}
_SECONDS = re.compile(r"(?:(?:(\d+):)?(\d+):)?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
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


class RowError(ValueError):
    """A row cannot be parsed."""


Columns = dict[str, tuple[str, float]]  # field: the name it has here, and its unit in seconds


def column_field(name: str) -> tuple[str, bool, float] | None:
    """The field that a column holds, whether the name has low priority, and its unit."""
    return _FIELDS.get(re.sub(r"[\W_]", "", name.casefold()))


@lru_cache(maxsize=64)
def recognise_columns(names: tuple[str, ...]) -> Columns:
    """Empty, unless there are both an audio and a text column."""
    found: dict[str, list[tuple[bool, str, float]]] = {}
    for name in names:
        if meaning := column_field(name):
            found.setdefault(meaning[0], []).append((meaning[1], name, meaning[2]))
    if "audio" not in found or not {"text", "text_file"} & found.keys():
        return {}
    for field, candidates in found.items():
        candidates.sort()
        if field != "speaker" and len(candidates) > 1 and candidates[0][0] == candidates[1][0]:
            raise RowError(
                f'both "{candidates[0][1]}" and "{candidates[1][1]}" could be the {field}'
            )
    return {field: candidates[0][1:] for field, candidates in found.items()}


def make_row(
    line: int, entry: Mapping[str, Any], columns: Columns, manifest: str, root: str = ""
) -> Row:
    """`root` is prepended to relative paths."""
    path = os.path.join(root, _string(entry, columns["audio"][0]).strip())
    if not path:
        raise RowError("it names no audio file")
    text = _string(entry, columns["text" if "text" in columns else "text_file"][0])
    if "text" not in columns or text.endswith(".txt"):  # whatever the column is called
        if not text.strip():
            raise RowError("it names no transcript")
        text = _read_transcript(os.path.join(root, text.strip()), manifest)
    duration, offset, end = (
        _seconds(entry, *columns[field]) if field in columns else None for field in _TIMES
    )
    if end is not None:
        offset = offset or 0.0
        if end <= offset:
            raise RowError(f"it ends at {end:g} s, before it starts at {offset:g} s")
        duration = end - offset
    speaker = entry.get(columns["speaker"][0]) if "speaker" in columns else None
    return Row(line, path, text, duration, offset, None if speaker in (None, "") else str(speaker))


def make_packed_row(line: int, entry: Mapping[str, Any]) -> Row:
    path, text = _string(entry, "audio_filepath"), _string(entry, "text")
    if entry["shard"] is None:
        return Row(line, path, text, problem=str(entry.get("problem")))
    numbers = [entry.get(key) for key in ("byte_offset", "bytes", "crc32", "fingerprint")]
    duration, cut = _seconds(entry, "duration", 1), entry.get("cut_from")
    is_cut_valid = cut is None or (
        type(cut) is list and [type(x) in (int, float) for x in cut] == [True] * 2
    )
    if not (duration and is_cut_valid and all(type(n) is int and 0 <= n < 2**62 for n in numbers)):
        raise RowError("it is not as `pack` wrote it")
    start, size, crc32, fingerprint = cast(list[int], numbers)
    member = Member(_string(entry, "shard"), start, size, crc32, fingerprint, cut and tuple(cut))
    return Row(line, path, text, duration, None, entry.get("speaker"), None, member)


def _string(entry: Mapping[str, Any], name: str) -> str:
    value = entry.get(name)
    if not isinstance(value, str):
        raise RowError(f'"{name}" is missing, or is not text')
    if ("\x00" in value or not value.isascii()) and _INVALID_CHARACTERS.search(value):
        raise RowError(f'"{name}" holds a broken character')
    return value


def _seconds(entry: Mapping[str, Any], name: str, unit: float) -> float | None:
    value = seconds = entry.get(name)
    if isinstance(value, str) and (match := _SECONDS.fullmatch(value.strip())):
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
