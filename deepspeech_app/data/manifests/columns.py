"""What a manifest's column names mean."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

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
    "channel": "channel",
    "split": "split",
}
# These give way to all of the above, so that a manifest which has both keeps its meaning.
_LATER_NAMES = {
    "offset": "begintime onset tmin xmin segmentstart timestart",
    "end": "stoptime tmax xmax segmentend timeend",
    "speaker": "participant",
    "channel": "channelindex",
}
TIMES = ("duration", "offset", "end")
_UNITS = {"": 1.0, "s": 1.0, "sec": 1.0, "secs": 1.0, "seconds": 1.0, "ms": 0.001}
# ELAN can export each time in several of these at once. The first that is there is used.
_LATER_UNITS = {"ssmsec": 1.0, "msec": 0.001, "hhmmssms": 1.0, "milliseconds": 0.001, "hhmmss": 1.0}
_LIKE_A_TIME = re.compile(
    r"time|start|begin|onset|offset|stop|\b(end|ends|from|to|t[01]|in|out|dur\w*|m?secs?|ms)\b"
)


class RowError(ValueError):
    """A row cannot be parsed."""


class Meaning(NamedTuple):
    field: str
    rank: int  # the lowest wins
    unit: float  # in seconds


Columns = dict[str, tuple[str, float]]  # field: the name it has here, and its unit in seconds


def _meanings() -> dict[str, Meaning]:
    meanings = {}
    for is_later, table in enumerate((_NAMES, _LATER_NAMES)):
        for field, names in table.items():
            for place, name in enumerate(names.split()):
                rank = 2 if is_later else min(place, 1)
                for unit, scale in (_UNITS if field in TIMES else {"": 1.0}).items():
                    meanings[name + unit] = Meaning(field, rank, scale)
                for order, (unit, scale) in enumerate(_LATER_UNITS.items(), 1):
                    if field in TIMES:
                        meanings[name + unit] = Meaning(field, rank + 3 * order, scale)
    return meanings


_MEANINGS = _meanings()


def _key(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def column_meaning(name: str) -> Meaning | None:
    return _MEANINGS.get(_key(name))


@lru_cache(maxsize=64)
def recognise_columns(names: tuple[str, ...], needs_text: bool = True) -> Columns:
    """Empty, unless there are an audio column and, if it is needed, a text column."""
    found: dict[str, list[tuple[int, str, float]]] = {}
    has_onset = any(_key(name).startswith("onset") and column_meaning(name) for name in names)
    for name in names:
        if meaning := column_meaning(name):
            is_end = has_onset and _key(name).startswith("offset")  # as psychologists use the word
            found.setdefault("end" if is_end else meaning.field, []).append(
                (meaning.rank, name, meaning.unit)
            )
    if not needs_text:
        found = {field: each for field, each in found.items() if not field.startswith("text")}
    if "audio" not in found or (needs_text and not {"text", "text_file"} & found.keys()):
        return {}
    for field, candidates in found.items():
        candidates.sort()
        if field != "speaker" and len(candidates) > 1 and candidates[0][0] == candidates[1][0]:
            raise RowError(
                f'both "{candidates[0][1]}" and "{candidates[1][1]}" could be the {field}'
            )
    columns = {field: candidates[0][1:] for field, candidates in found.items()}
    if "end" in columns and "offset" not in columns:
        for name in unknown_times(names):
            raise RowError(f'it has an end time, and "{name}" may be the start, or may not')
    return columns


def unused_columns(names: Iterable[str], columns: Columns) -> list[str]:
    used = {name for name, _ in columns.values()}
    return [name for name in names if name and name not in used]


def unknown_times(names: Iterable[str]) -> list[str]:
    """The columns that look like times, and are not understood."""

    def words(name: str) -> str:
        return re.sub(r"_|(?<=[a-z])(?=[A-Z])", " ", name).casefold()

    return [name for name in names if not column_meaning(name) and _LIKE_A_TIME.search(words(name))]
