"""fairseq's manifest: a root, then paths and sample counts, with the text in a file beside it."""

import os
import re
from collections.abc import Iterator

from deepspeech_app.clip import Clip
from deepspeech_app.data.manifests.row import Reading
from deepspeech_app.errors import UnreadableFileError, UserError
from deepspeech_app.text.encoding import open_text

_ENTRY = re.compile(r"([^\t]+)\t\d+\s*")


def read_fairseq(lines: list[str], reading: Reading) -> Iterator[Clip] | None:
    """The clips of fairseq's manifest, or None if these lines are some other table."""
    manifest = reading.manifest
    root = lines[0].strip()
    sample = [line for line in lines[1:50] if line.strip()]
    if "\t" in root or not sample or not all(map(_ENTRY.fullmatch, sample)):
        return None
    if transcripts := _find_transcripts(manifest):
        return _clips(lines, *transcripts, reading)
    if os.path.isdir(root):
        raise UserError(f"{manifest}:1: fairseq's manifest needs its .wrd or .ltr file beside it.")
    return None


def _find_transcripts(manifest: str) -> tuple[str, list[str]] | None:
    """The file beside the manifest, and its text for each row."""
    for suffix in (".wrd", ".ltr"):
        path = os.path.splitext(manifest)[0] + suffix
        try:
            with open_text(path, "transcripts") as file:
                texts = [line.strip() for line in file]
        except UnreadableFileError:
            continue
        if suffix == ".ltr":  # H I | T H E R E |
            texts = [text.replace(" ", "").replace("|", " ").strip() for text in texts]
        return path, texts
    return None


def _clips(lines: list[str], path: str, texts: list[str], reading: Reading) -> Iterator[Clip]:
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
