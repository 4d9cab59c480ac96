"""One row of a corpus, and the split that it belongs to."""

from dataclasses import dataclass
from pathlib import Path

SPLIT_NAMES = ("train", "training", "val", "valid", "validation", "dev", "test", "testing", "eval")


@dataclass(frozen=True)
class Utterance:
    path: Path
    text: str
    speaker: str | None = None
    split: str = "train"  # or val or test, where the corpus says so
    offset: float | None = None
    duration: float | None = None
    channel: int | None = None


def split_from_name(name: str) -> str:
    """train, val or test, from a name such as dev-clean."""
    if name.startswith(("dev", "val")):
        return "val"
    return "test" if name.startswith(("test", "eval")) else "train"


def split_of_folder(path: Path, source: Path) -> tuple[str, list[str]]:
    """The split that the first subfolder of `source` names, and the subfolders after it."""
    folders = list(path.relative_to(source).parts[:-1])
    has_split = folders and folders[0].lower() in SPLIT_NAMES
    return split_from_name(folders.pop(0).lower()) if has_split else "train", folders
