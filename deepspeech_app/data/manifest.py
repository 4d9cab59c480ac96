"""Reading and writing manifests: JSON Lines with NeMo's keys."""

import json
import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from deepspeech_app.errors import UserError
from deepspeech_app.files import write_text


class Row(NamedTuple):
    line: int
    path: str = ""  # as written
    text: str = ""
    duration: float | None = None
    offset: float | None = None  # with one, the row is a segment of its file
    problem: str | None = None


def read_manifest(path: str) -> Iterator[Row]:
    """Every row. One that cannot be understood comes with its `problem`."""
    try:
        with open(path, encoding="utf-8-sig") as file:
            for number, line in enumerate(file, 1):
                if line.strip():
                    yield _parse_line(number, line)
    except OSError as error:
        raise UserError(f"Cannot read the manifest {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text.") from error


def _parse_line(number: int, line: str) -> Row:
    try:
        entry = json.loads(line)
    except (ValueError, RecursionError):
        return Row(number, problem="the line is not valid JSON")
    if not isinstance(entry, dict):
        return Row(number, problem="the line is not a JSON object")
    for key in ("audio_filepath", "text"):
        if not isinstance(entry.get(key), str):
            return Row(number, problem=f'"{key}" is missing, or is not a string')
    for key in ("duration", "offset"):
        value = entry.get(key)
        if value is not None and not (type(value) in (int, float) and 0 <= value < math.inf):
            return Row(number, problem=f'"{key}" is {value!r}, not a number of seconds')
    return Row(
        number, entry["audio_filepath"], entry["text"], entry.get("duration"), entry.get("offset")
    )


def write_manifest(path: Path, entries: Iterable[dict[str, Any]]) -> None:
    write_text(path, "".join(json.dumps(entry, ensure_ascii=False) + "\n" for entry in entries))
