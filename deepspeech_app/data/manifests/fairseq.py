"""fairseq's manifest: a root, then paths and sample counts, with the text in a file beside it."""

import os
import re
from collections.abc import Iterator

from deepspeech_app.clip import Clip
from deepspeech_app.data.manifests.row import Reading
from deepspeech_app.errors import UnreadableFileError, UserError
from deepspeech_app.text.encoding import open_text

_ENTRY = re.compile(r"([^\t]+)\t\d+\s*")


def is_fairseq(lines: list[str]) -> bool:
    entries = [line for line in lines[1:50] if line.strip()]
    return bool(entries and "\t" not in lines[0].strip() and all(map(_ENTRY.fullmatch, entries)))


def find_transcripts(manifest: str) -> tuple[str, list[str]] | None:
    """The file beside the manifest, and its text for each row."""
    for suffix in (".wrd", ".ltr"):
        try:
            with open_text(path := os.path.splitext(manifest)[0] + suffix, "transcripts") as file:
                texts = [line.strip() for line in file]
        except UnreadableFileError:
            continue
        if suffix == ".ltr":  # H I | T H E R E |
            texts = [text.replace(" ", "").replace("|", " ").strip() for text in texts]
        return path, texts
    return None


def read_fairseq(lines: list[str], path: str, texts: list[str], reading: Reading) -> Iterator[Clip]:
    entries = [(number, line) for number, line in enumerate(lines[1:], 2) if line.strip()]
    if len(texts) < len(entries) or any(texts[len(entries) :]):
        raise UserError(
            f"{reading.manifest}:1: it lists {len(entries)} recordings, but {path} has "
            f"{len(texts)} lines. They must agree."
        )
    for (number, line), text in zip(entries, texts, strict=False):
        if entry := _ENTRY.fullmatch(line):
            audio = os.path.join(lines[0].strip(), entry[1])
            yield Clip(audio, text=text, manifest=reading.manifest, line=number)
        else:
            yield reading.bad_row(number, "expected a path, a tab and a number of samples")
