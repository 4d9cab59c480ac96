"""One row of a corpus, and the split that it belongs to."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from deepspeech_app.data.manifests.own_columns import Cells
from deepspeech_app.data.splitting import SIDE_NAMES


@dataclass(frozen=True)
class Utterance:
    path: Path
    text: str
    speaker: str | None = None
    split: str = "train"  # or val or test, where the corpus says so
    offset: float | None = None
    duration: float | None = None
    channel: int | None = None
    digest: int = 0  # of its file, once that has been read
    is_draft: bool = False
    own_columns: Cells = field(default_factory=dict, compare=False)


def split_from_name(name: str) -> str:
    """train, val or test, from a name such as dev-clean."""
    if name.startswith(("dev", "val")):
        return "val"
    return "test" if name.startswith(("test", "eval")) else "train"


def words_of(*names: str) -> list[str]:
    return [word for name in names for word in re.split(r"[\W_]", name.lower())]


def named_split(words: list[str]) -> str | None:
    """train, val or test, if one of these words is the name of a split."""
    return next((split_from_name(word) for word in words if word in SIDE_NAMES), None)


def split_of_folder(path: Path, source: Path) -> tuple[str, list[str]]:
    """The split that the first subfolder of `source` names, and the subfolders after it."""
    folders = list(path.relative_to(source).parts[:-1])
    if folders and (split := named_split([folders[0].lower()])):
        return split, folders[1:]
    return "train", folders
