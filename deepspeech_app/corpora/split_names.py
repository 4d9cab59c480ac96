"""Telling a split from the name of a file, a folder or a column's cell."""

import re
from pathlib import Path

from deepspeech_app.data.splitting import SIDE_NAMES


def split_from_name(name: str) -> str:
    """train, val or test, from a name such as dev-clean, an4_test or eval2000."""
    if split := named_split(words_of(name)):
        return split
    if name.startswith(("dev", "val")):
        return "val"
    return "test" if name.startswith(("test", "eval")) else "train"


def words_of(*names: str) -> list[str]:
    """The words of these names, in lower case."""
    return [word for name in names for word in re.split(r"[\W_]", name.lower())]


def named_split(words: list[str]) -> str | None:
    """train, val or test, if one of these words is the name of a split."""
    return next((SIDE_NAMES[word].name.lower() for word in words if word in SIDE_NAMES), None)


def split_of_folder(path: Path, source: Path) -> tuple[str, list[str]]:
    """The split that the first subfolder of `source` names, and the subfolders after it."""
    folders = list(path.relative_to(source).parts[:-1])
    if folders and (split := named_split([folders[0].lower()])):
        return split, folders[1:]
    return "train", folders
