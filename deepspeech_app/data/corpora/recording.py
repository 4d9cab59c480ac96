"""What every corpus reader gives, and what they share."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from deepspeech_app.errors import UserError
from deepspeech_app.text.encoding import open_text


@dataclass(frozen=True)
class Recording:
    path: Path
    text: str
    speaker: str | None = None
    split: str = "train"  # or val or test, where the corpus says so
    offset: float | None = None
    duration: float | None = None


def find_all(source: Path, pattern: str, corpus: str) -> list[Path]:
    """The matches at any depth, since archives unpack into folders of their own."""
    found = sorted(path for path in source.rglob(pattern) if not path.name.startswith("."))
    if not found:
        raise UserError(f"source: {source} does not look like {corpus}: it has no {pattern}.")
    return found


def lines_of(path: Path) -> Iterator[tuple[str, str]]:
    """Each line that is not blank, after its place for messages."""
    with open_text(path, "file") as file:
        for number, line in enumerate(file, 1):
            if line.strip():
                yield f"{path}:{number}", line.strip("\n")


def keyed_lines(path: Path) -> Iterator[tuple[str, str, str]]:
    """The place, the first word and the rest of each line."""
    for where, line in lines_of(path):
        key, *rest = line.split(maxsplit=1)
        yield where, key, "".join(rest).strip()


def split_named(name: str) -> str:
    """From the name of a corpus's own part, such as dev-clean."""
    if name.startswith(("dev", "val")):
        return "val"
    return "test" if name.startswith(("test", "eval")) else "train"


def span(start: str, end: str, where: str) -> tuple[float, float | None]:
    """The offset and the duration. An end of -1 is the end of the file."""
    try:
        offset, stop = float(start), float(end)
    except ValueError:
        raise UserError(f"{where}: `{start} {end}` are not two times in seconds.") from None
    if not 0 <= offset < math.inf or not (stop == -1 or offset < stop < math.inf):
        raise UserError(f"{where}: the segment must start at 0 or later, and end after that.")
    return offset, None if stop == -1 else round(stop - offset, 6)
