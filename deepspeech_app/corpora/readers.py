"""Readers for the layouts of published corpora, and for folders of clips."""

import logging
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path

from deepspeech_app.audio.source import find_audio
from deepspeech_app.clip import Clip
from deepspeech_app.corpora.split_names import named_split, split_from_name, split_of_folder
from deepspeech_app.data.manifests import files as manifests
from deepspeech_app.errors import UserError, warn_first_few
from deepspeech_app.text.encoding import open_text

log = logging.getLogger(__name__)

_AN4_LINE = re.compile(r"(?:<s>)?(?P<text>.*?)(?:</s>)?\s*\((?P<name>[^()]+)\)")
_TED_MARKUP = re.compile(r"<[^>]*>|\{[^}]*\}|\([^)]*\)")  # silences, noises, pronunciations


def find_files(source: Path, pattern: str, corpus: str) -> list[Path]:
    """The matches at any depth, since archives unpack into folders of their own."""
    found = sorted(path for path in source.rglob(pattern) if not path.name.startswith("."))
    if not found:
        raise UserError(f"source: {source} does not look like {corpus}: it has no {pattern}.")
    return found


def _numbered_lines(path: Path) -> Iterator[tuple[str, str]]:
    """The location (path:line) and the text of each line that is not blank."""
    with open_text(path, "file") as file:
        for number, line in enumerate(file, 1):
            if line.strip():
                yield f"{path}:{number}", line.strip("\n")


def _keyed_lines(path: Path) -> Iterator[tuple[str, str, str]]:
    """The location, the first word and the rest of each line."""
    for where, line in _numbered_lines(path):
        key, *rest = line.split(maxsplit=1)
        yield where, key, "".join(rest).strip()


def parse_segment(start: str, end: str, where: str) -> tuple[float, float | None]:
    """The offset and the duration. An end of -1 is the end of the file."""
    try:
        offset = float(start)
        stop = float(end)
    except ValueError:
        raise UserError(f"{where}: `{start} {end}` are not two times in seconds.") from None
    if not 0 <= offset < math.inf or not (stop == -1 or offset < stop < math.inf):
        raise UserError(f"{where}: the segment must start at 0 or later, and end after that.")
    return offset, None if stop == -1 else round(stop - offset, 6)


def read_an4(source: Path) -> Iterator[Clip]:
    """CMU's AN4, with its own test set."""
    root = find_files(source, "an4_train.fileids", "AN4")[0].parents[1]
    for split in ("train", "test"):
        listed = [line.strip() for _, line in _numbered_lines(root / f"etc/an4_{split}.fileids")]
        files = {Path(name).name: root / "wav" / name for name in listed}
        for where, line in _numbered_lines(root / f"etc/an4_{split}.transcription"):
            match = _AN4_LINE.fullmatch(line.strip())
            if not match or match["name"] not in files:
                raise UserError(f"{where}: expected `TEXT (a listed file's name)`.")
            stem = files[match["name"]]
            path = _first_existing(stem.with_suffix(".sph"), stem.with_suffix(".wav"))
            yield Clip(path, text=match["text"].strip(), speaker=stem.parent.name, split=split)


def read_librispeech(source: Path) -> Iterator[Clip]:
    """LibriSpeech's parts. A WAV file takes the place of the FLAC file beside it."""
    for transcripts in find_files(source, "*.trans.txt", "LibriSpeech"):
        split = split_from_name(transcripts.absolute().parents[2].name)
        for _, name, text in _keyed_lines(transcripts):
            stem = transcripts.with_name(name)
            path = _first_existing(f"{stem}.wav", f"{stem}.flac")
            yield Clip(path, text=text, speaker=name.partition("-")[0], split=split)


def read_common_voice(source: Path) -> Iterator[Clip]:
    """One language of Common Voice: its splits, or else all of its validated clips."""
    root, *others = (clips.parent for clips in find_files(source, "clips", "Common Voice"))
    if others:
        raise UserError(f"source: {source} holds several languages. Name one, such as {root}.")
    tables = [root / "validated.tsv"]
    if (root / "train.tsv").exists():
        tables = [root / f"{part}.tsv" for part in ("train", "dev", "test")]
        tables = [table for table in tables if table.exists()]
    for table in tables:
        split = named_split([table.stem]) or "train"
        for row in manifests.read_manifest(str(table)):
            if row.problem:
                raise UserError(f"{row.where}: {row.problem}.")
            name = row.path if "." in row.path else f"{row.path}.mp3"
            yield Clip(str(root / "clips" / name), text=row.text, speaker=row.speaker, split=split)


def read_tedlium(source: Path) -> Iterator[Clip]:
    """The segments of TED-LIUM's talks, without their markup."""
    # Release 3 holds its talks more than once. `legacy` is the usual split, and is made of links.
    files = [file for root in source.rglob("legacy") for file in sorted(root.glob("*/stm/*.stm"))]
    files = files or find_files(source, "*.stm", "TED-LIUM")
    splits = {file: split_from_name(file.parents[1].name) for file in files}
    held_out = {file.name for file, split in splits.items() if split != "train"}
    for file, split in splits.items():
        if split == "train" and file.name in held_out:
            continue  # the talk is read under its own split
        for where, line in _numbered_lines(file):
            if line.startswith(";;") or "ignore_time_segment_in_scoring" in line:
                continue
            if len(fields := line.split(maxsplit=5)) < 6:
                raise UserError(
                    f"{where}: expected `talk channel speaker start end <labels> text`."
                )
            talk, _, speaker, start, end, words = fields
            text = " ".join(_TED_MARKUP.sub("", words).split()).replace(" '", "'")
            path = file.parents[1] / f"sph/{talk}.sph"
            times = parse_segment(start, end, where)
            yield Clip(str(path), *times, text=text, speaker=speaker, split=split)


def read_voxforge(source: Path) -> Iterator[Clip]:
    """VoxForge's sessions. Each anonymous one counts as a speaker."""
    for prompts in find_files(source, "etc/PROMPTS", "VoxForge"):
        session = prompts.parents[1]
        user = session.name.partition("-")[0]
        speaker = session.name if user == "anonymous" else user
        for _, key, text in _keyed_lines(prompts):
            name = key.rpartition("/")[2]
            path = _first_existing(session / f"flac/{name}.flac", session / f"wav/{name}.wav")
            yield Clip(path, text=text, speaker=speaker, split="train")


def read_ljspeech(source: Path) -> Iterator[Clip]:
    """LJSpeech, with its numbers spelled out."""
    table = find_files(source, "metadata.csv", "LJSpeech")[0]
    for where, line in _numbered_lines(table):
        name, *texts = line.split("|")
        if not texts:
            raise UserError(f"{where}: expected `name|text|text with numbers spelled out`.")
        path = table.parent / f"wavs/{name}.wav"
        yield Clip(str(path), text=texts[-1] or texts[0], split="train")


def _first_existing(*paths: str | Path) -> str:
    """The first that exists, or else the last, for a warning to name."""
    return str(next(filter(os.path.exists, paths), paths[-1]))


def read_kaldi(source: Path) -> Iterator[Clip]:
    """Kaldi's data folders, whose names give the splits."""
    folders = [scp.parent for scp in find_files(source, "wav.scp", "a Kaldi data folder")]
    for folder in folders:
        if not set(folder.parents) & set(folders):  # Kaldi's split4/1/ and the like are copies
            yield from _read_kaldi_folder(folder)


def _read_kaldi_folder(folder: Path) -> Iterator[Clip]:
    audio = {}
    for where, key, location in _keyed_lines(folder / "wav.scp"):
        if location.endswith("|") or location.startswith("|") or location == "-":
            raise UserError(
                f"{where}: this is a command, and commands are never run. "
                "Convert the audio, and list the files instead."
            )
        # Kaldi's paths are relative to the recipe's folder, which is somewhere above.
        bases = folder, *folder.absolute().parents[:3], Path()
        audio[key] = _first_existing(*(base / location for base in bases))
    segments: dict[str, tuple[str, float | None, float | None]] = {}
    if (folder / "segments").exists():
        for where, key, rest in _keyed_lines(folder / "segments"):
            if len(fields := rest.split()) != 3:
                raise UserError(f"{where}: expected `utterance recording start end`.")
            segments[key] = fields[0], *parse_segment(fields[1], fields[2], where)
    speakers = {}
    if (folder / "utt2spk").exists():
        speakers = {key: speaker for _, key, speaker in _keyed_lines(folder / "utt2spk")}
    split = split_from_name(folder.name)
    for where, key, text in _keyed_lines(folder / "text"):
        recording, offset, duration = segments.get(key, (key, None, None))
        if recording not in audio:
            raise UserError(f"{where}: {key} has no audio in wav.scp or segments.")
        speaker = speakers.get(key)
        yield Clip(audio[recording], offset, duration, text=text, speaker=speaker, split=split)


def read_folder(source: Path, suffix: str | None) -> Iterator[Clip]:
    """Audio files with a text file beside each. Subfolders name splits, and then speakers."""
    if not source.is_dir():
        raise UserError(f"source: {source} is not a folder.")
    endings = (suffix, f".{suffix}") if suffix else (".txt", ".TXT", ".lab")
    for path in find_audio(source, endings):
        names = [path.with_name(stem + end) for stem in (path.stem, path.name) for end in endings]
        if transcript := next((name for name in names if name.exists() and name != path), None):
            text = " ".join(line.strip() for _, line in _numbered_lines(transcript))
            split, folders = split_of_folder(path, source)
            yield Clip(str(path), text=text, speaker=folders[0] if folders else None, split=split)
        else:
            template = "%s has no %s beside it (see text_suffix). Left out."
            warn_first_few(log, template, path, names[0].name)
