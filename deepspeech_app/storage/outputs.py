"""Care for the files that commands write: they replace no input and no correction."""

import hashlib
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from deepspeech_app.errors import SettingError
from deepspeech_app.storage.local import atomic_write

Place = str | Path | None

_CHECKSUMS = ".deepspeech-checksums"


def refuse_overwriting(outputs: Mapping[str, Place | set[Path]], inputs: Iterable[Place]) -> None:
    """`outputs` are by key. Links and other spellings of a path are the same file."""
    keys: dict[str, str] = {}
    existing: dict[tuple[int, int] | None, str] = {}
    for key, given in outputs.items():
        for path in filter(None, given if isinstance(given, set) else [given]):
            if (other := keys.setdefault(os.path.realpath(path), key)) != key:
                raise SettingError(f"{other} and {key} both name {path}. Give each its own file.")
            if os.path.isdir(path):
                raise SettingError(f"{key}: {path} is a folder. Name a file.")
            if identity := _identity(path):
                existing[identity] = f"{key}: {path}"
    for source in inputs if existing else ():
        if output := existing.get(_identity(source)):
            raise SettingError(
                f"{output} is one of this command's inputs, and would be overwritten. "
                "Choose another name."
            )


def _identity(path: Place) -> tuple[int, int] | None:
    name = os.path.expanduser(path or "")
    for spelling in (name, name.rpartition("#")[0]):  # a workbook's sheet follows a #
        if os.path.isfile(spelling):
            status = os.stat(spelling)
            return status.st_dev, status.st_ino
    return None


def write_editable(path: Path, text: str) -> None:
    """Write a file that people may correct, and note its checksum in a hidden file beside it."""
    data = text.encode(errors="backslashreplace")  # for a file name that is not UTF-8
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.with_name(_CHECKSUMS).open("ab") as notes:
        notes.write(_checksum(data))
        notes.flush()
        os.fsync(notes.fileno())
    with atomic_write(path) as file:
        file.write(data)


def holds_other_work(path: Path) -> bool:
    """Whether the file holds anything but what `write_editable` once wrote in its folder."""
    if not (path.is_file() and path.stat().st_size):
        return False
    notes = path.with_name(_CHECKSUMS)
    return not (notes.is_file() and _checksum(path.read_bytes()) in notes.read_bytes())


def refuse_losing_work(key: str, path: str | None) -> None:
    if path and holds_other_work(Path(path)):
        raise SettingError(
            f"{key}: {path} holds corrections or other work, which would be lost. "
            "Name another file, or delete it."
        )


def _checksum(data: bytes) -> bytes:
    return f"{hashlib.sha256(data).hexdigest()[:32]}\n".encode()


def spreadsheet_cell(value: Any) -> Any:
    """A spreadsheet would run text that begins like a formula."""
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value
