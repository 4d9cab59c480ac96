"""What a manifest's column names mean."""

import re
from collections.abc import Iterable, Iterator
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
_UNITS = {"s": 1.0, "sec": 1.0, "secs": 1.0, "seconds": 1.0, "ms": 0.001}
# ELAN can export each time in several of these at once. The first that is there is used.
_LATER_UNITS = {"ssmsec": 1.0, "msec": 0.001, "hhmmssms": 1.0, "milliseconds": 0.001, "hhmmss": 1.0}
_LIKE_A_TIME = re.compile(
    r"time|start|begin|onset|offset|stop|\b(end|ends|from|to|t[01]|in|out|dur\w*|m?secs?|ms)\b"
)


class RowError(ValueError):
    """A row cannot be parsed."""


class Meaning(NamedTuple):
    """What a column of some name holds."""

    field: str
    rank: int  # the lowest wins
    unit: float  # in seconds


Columns = dict[str, tuple[str, float]]  # field: the name it has here, and its unit in seconds


def _names() -> Iterator[tuple[str, str, int]]:
    """Each name without a unit, its field and its rank."""
    for field, names in _NAMES.items():
        first, *others = names.split()
        yield first, field, 0
        yield from ((name, field, 1) for name in others)
    for field, names in _LATER_NAMES.items():
        yield from ((name, field, 2) for name in names.split())


def _meanings() -> dict[str, Meaning]:
    meanings = {}
    for name, field, rank in _names():
        meanings[name] = Meaning(field, rank, 1.0)
        if field in TIMES:
            for unit, scale in _UNITS.items():
                meanings[name + unit] = Meaning(field, rank, scale)
            for order, (unit, scale) in enumerate(_LATER_UNITS.items(), 1):
                meanings[name + unit] = Meaning(field, rank + 3 * order, scale)  # after all ranks
    return meanings


_MEANINGS = _meanings()


def _key(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def column_meaning(name: str) -> Meaning | None:
    """What a column holds, whatever the case and punctuation of its name."""
    return _MEANINGS.get(_key(name))


@lru_cache(maxsize=64)
def recognise_columns(names: tuple[str, ...], needs_text: bool = True) -> Columns:
    """The column for each field. Empty without the audio, or without the text if it is needed."""
    found: dict[str, list[tuple[int, str, float]]] = {}
    has_onset = any(_key(name).startswith("onset") and column_meaning(name) for name in names)
    for name in names:
        if meaning := column_meaning(name):
            field = meaning.field
            if has_onset and _key(name).startswith("offset"):  # as psychologists use the word
                field = "end"
            found.setdefault(field, []).append((meaning.rank, name, meaning.unit))
    if not needs_text:
        found = {field: each for field, each in found.items() if not field.startswith("text")}
    if "audio" not in found or (needs_text and not {"text", "text_file"} & found.keys()):
        return {}
    columns = {}
    for field, candidates in found.items():
        (rank, name, unit), *others = sorted(candidates)
        rivals = [other for other_rank, other, _ in others if other_rank == rank]
        if rivals and field != "speaker":
            raise RowError(f'both "{name}" and "{rivals[0]}" could be the {field}')
        columns[field] = name, unit
    if "end" in columns and "offset" not in columns and (unknown := unknown_times(names)):
        raise RowError(f'it has an end time, and "{unknown[0]}" may be the start, or may not')
    return columns


def unknown_times(names: Iterable[str]) -> list[str]:
    """The columns that look like times, and are not understood."""

    def words(name: str) -> str:
        return re.sub(r"_|(?<=[a-z])(?=[A-Z])", " ", name).casefold()

    return [name for name in names if not column_meaning(name) and _LIKE_A_TIME.search(words(name))]
