"""One row of a manifest, and the names that its fields go by."""

import os
import re
import unicodedata
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from deepspeech_app.errors import UserError
from deepspeech_app.text.encoding import open_text

MOST_CHARACTERS = 1_000_000  # in a line, or in a transcript's file

# Of each field's names, the first outranks the others. Two of the others are ambiguous.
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
_MEANINGS = {
    name + unit: (field, rank > 0, scale)
    for field, names in _NAMES.items()
    for rank, name in enumerate(names.split())
    for unit, scale in (_UNITS if field in _TIMES else {"": 1.0}).items()
}
_SECONDS = re.compile(r"(?:(?:(\d+):)?(\d+):)?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_UNSAYABLE = re.compile("[\x00\ud800-\udfff]")


class Row(NamedTuple):
    line: int
    path: str = ""  # as written
    text: str = ""
    duration: float | None = None
    offset: float | None = None  # with one, the row is a segment of its file
    speaker: str | None = None
    problem: str | None = None


class RowError(ValueError):
    """Why a row cannot be understood."""


Columns = dict[str, tuple[str, float]]  # field: the name it has here, and its unit in seconds


def meaning_of(name: str) -> tuple[str, bool, float] | None:
    """The field that a column holds, whether another name would outrank it, and its unit."""
    return _MEANINGS.get(re.sub(r"[\W_]", "", name.casefold()))


@lru_cache(maxsize=64)
def recognise_columns(names: tuple[str, ...]) -> Columns:
    """Empty, unless there are both an audio and a text column."""
    found: dict[str, list[tuple[bool, str, float]]] = {}
    for name in names:
        if meaning := meaning_of(name):
            found.setdefault(meaning[0], []).append((meaning[1], name, meaning[2]))
    if "audio" not in found or not {"text", "text_file"} & found.keys():
        return {}
    for field, rivals in found.items():
        rivals.sort()
        if field != "speaker" and len(rivals) > 1 and rivals[0][0] == rivals[1][0]:
            raise RowError(f'both "{rivals[0][1]}" and "{rivals[1][1]}" could be the {field}')
    return {field: rivals[0][1:] for field, rivals in found.items()}


def make_row(
    line: int, entry: Mapping[str, Any], columns: Columns, manifest: str, root: str = ""
) -> Row:
    """`root` goes before relative paths."""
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


def _string(entry: Mapping[str, Any], name: str) -> str:
    value = entry.get(name)
    if not isinstance(value, str):
        raise RowError(f'"{name}" is missing, or is not text')
    if ("\x00" in value or not value.isascii()) and _UNSAYABLE.search(value):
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
            text = file.read(MOST_CHARACTERS + 1)
    except UserError as error:
        raise RowError(str(error).rstrip(".")) from error
    if len(text) > MOST_CHARACTERS:
        raise RowError(f"{path} is longer than {MOST_CHARACTERS:,} characters")
    return " ".join(text.split())


def locate(path: str, manifest: str) -> tuple[str, int] | None:
    """A file and its size. The manifest's folder is tried first, then the working directory."""
    for spelling in _spellings(path):
        for candidate in (os.path.join(_folder(manifest), spelling), spelling):
            try:
                return candidate, os.stat(candidate).st_size
            except (OSError, ValueError):
                continue
    return None


def _spellings(path: str) -> Iterable[str]:
    yield path
    # As written on Windows, or on a Mac, which stores accents apart from their letters.
    path = os.path.expanduser(path.replace("\\", "/"))
    yield from (path, unicodedata.normalize("NFC", path), unicodedata.normalize("NFD", path))


_folder = lru_cache(maxsize=64)(os.path.dirname)
