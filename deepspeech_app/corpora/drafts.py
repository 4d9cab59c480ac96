"""Telling the annotation files that `transcribe` wrote from those that a person has worked on."""

import logging
from collections.abc import Iterable, Iterator
from pathlib import Path

from deepspeech_app.clip import Clip
from deepspeech_app.errors import warn_first_few
from deepspeech_app.storage.outputs import Writer

log = logging.getLogger(__name__)


def with_drafts_marked(files: Iterable[tuple[Path, Iterable[Clip]]]) -> Iterator[Clip]:
    """Each file's rows. They are a model's own if the file is still as `transcribe` wrote it."""
    transcribe = Writer("transcribe")
    for path, rows in files:
        if not transcribe.wrote(path.resolve()):
            yield from rows
            continue
        drafts = [row._replace(is_draft=True) for row in rows]
        if all(row.split == "train" for row in drafts):
            yield from drafts
        else:
            template = "%s is in a held-out folder, but is a model's uncorrected text. Left out."
            warn_first_few(log, template, path)
