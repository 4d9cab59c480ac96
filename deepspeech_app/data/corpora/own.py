"""Readers for people's own data: Kaldi folders, plain folders, and manifests."""

import logging
from collections.abc import Iterator
from pathlib import Path

from deepspeech_app.audio.formats import find_audio
from deepspeech_app.data.corpora.recording import (
    Recording,
    find_all,
    keyed_lines,
    lines_of,
    span,
    split_named,
)
from deepspeech_app.data.manifests.files import read_manifest
from deepspeech_app.data.manifests.row import locate
from deepspeech_app.errors import UserError

log = logging.getLogger(__name__)

_PARTS = ("train", "training", "val", "valid", "validation", "dev", "test", "testing", "eval")


def read_kaldi(source: Path) -> Iterator[Recording]:
    folders = [scp.parent for scp in find_all(source, "wav.scp", "a Kaldi data folder")]
    for folder in folders:
        if not set(folder.parents) & set(folders):  # Kaldi's split4/1/ and the like are copies
            yield from _read_kaldi_folder(folder)


def _read_kaldi_folder(folder: Path) -> Iterator[Recording]:
    audio = {}
    for where, key, location in keyed_lines(folder / "wav.scp"):
        if location.endswith("|") or location.startswith("|") or location == "-":
            raise UserError(
                f"{where}: this is a command, and commands are never run. "
                "Convert the audio, and list the files instead."
            )
        # Kaldi's paths are relative to the recipe's folder, which is somewhere above.
        tried = [base / location for base in (folder, *folder.absolute().parents[:3], Path())]
        audio[key] = next((path for path in tried if path.exists()), tried[0])
    segments = {key: (key, (None, None)) for key in audio} | _segments(folder / "segments")
    speakers = {}
    if (folder / "utt2spk").exists():
        speakers = {key: speaker for _, key, speaker in keyed_lines(folder / "utt2spk")}
    for where, key, text in keyed_lines(folder / "text"):
        if key not in segments or segments[key][0] not in audio:
            raise UserError(f"{where}: {key} has no audio in wav.scp or segments.")
        name, times = segments[key]
        yield Recording(audio[name], text, speakers.get(key), split_named(folder.name), *times)


def _segments(path: Path) -> dict[str, tuple[str, tuple[float | None, float | None]]]:
    segments: dict[str, tuple[str, tuple[float | None, float | None]]] = {}
    for where, key, rest in keyed_lines(path) if path.exists() else []:
        if len(fields := rest.split()) != 3:
            raise UserError(f"{where}: expected `utterance recording start end`.")
        segments[key] = fields[0], span(fields[1], fields[2], where)
    return segments


def read_folder(source: Path) -> Iterator[Recording]:
    """Audio with a text file beside it. Subfolders are splits if so named, and then speakers."""
    for path in find_audio(source):
        names = [path.with_suffix(end) for end in (".txt", ".TXT", ".lab", f"{path.suffix}.txt")]
        if transcript := next((name for name in names if name.exists()), None):
            text = " ".join(line.strip() for _, line in lines_of(transcript))
            folders = list(path.relative_to(source).parts[:-1])
            part = folders.pop(0).lower() if folders and folders[0].lower() in _PARTS else "train"
            yield Recording(path, text, folders[0] if folders else None, split_named(part))
        else:
            log.warning("%s has no %s beside it. Left out.", path, names[0].name)


def read_any_manifest(source: Path) -> Iterator[Recording]:
    for row in read_manifest(str(source)):
        if row.problem:
            log.warning("%s:%d: %s. Left out.", source, row.line, row.problem)
            continue
        path = (locate(row.path, str(source)) or (row.path, 0))[0]
        duration = None if row.offset is None else row.duration
        yield Recording(Path(path), row.text, row.speaker, "train", row.offset, duration)
