"""Care for the files that commands write: they replace no input, and hold text as text."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from deepspeech_app.errors import SettingError

Place = str | Path | None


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


def spreadsheet_cell(value: Any) -> Any:
    """A spreadsheet would run text that begins like a formula."""
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value
