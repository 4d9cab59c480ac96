"""What every corpus reader gives, and what they share."""

from dataclasses import dataclass
from pathlib import Path

from deepspeech_app.errors import UserError


@dataclass(frozen=True)
class Recording:
    path: Path
    text: str
    speaker: str


def find_root(source: Path, marker: str, corpus: str) -> Path:
    """The folder that holds `marker`: `source`, or one that an archive put inside it."""
    for depth in ("", "*/", "*/*/"):
        for found in sorted(source.glob(depth + marker)):
            return found.parents[marker.count("/")]
    raise UserError(f"source: {source} does not look like {corpus}: it has no {marker}.")
