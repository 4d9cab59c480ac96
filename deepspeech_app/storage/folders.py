"""Listing the files in a folder, through its links."""

import logging
import os
from collections import deque
from pathlib import Path

from deepspeech_app.errors import warn_first_few

log = logging.getLogger(__name__)


def walk_files(root: Path) -> list[Path]:
    """The sorted files at any depth, without hidden ones. A loop of links is followed once."""
    files: list[Path] = []
    seen: set[str] = set()
    waiting = deque([root])
    while waiting:
        folder = waiting.popleft()
        real = os.path.realpath(folder)
        if real in seen:
            continue
        seen.add(real)
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        except OSError as error:
            warn_first_few(log, "%s cannot be listed: %s.", folder, error.strerror)
            continue
        for entry in entries:
            if entry.is_symlink() and not os.path.exists(entry.path):
                warn_first_few(log, "%s is a link that leads nowhere.", entry.path)
            elif entry.is_dir() and entry.is_symlink():
                # Links wait, so that a folder is listed under its own name if it has one here.
                waiting.append(Path(entry.path))
            elif entry.is_dir():
                waiting.appendleft(Path(entry.path))
            elif entry.is_file() and not entry.name.startswith("."):
                files.append(Path(entry.path))
    return sorted(files)
