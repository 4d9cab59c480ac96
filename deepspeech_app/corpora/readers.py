"""Readers for the layouts of published corpora, and for folders of clips."""

import logging
import math
import re
from collections.abc import Iterator
from pathlib import Path

from deepspeech_app.audio.source import find_audio
from deepspeech_app.clip import Clip
from deepspeech_app.corpora.split_names import split_from_name, split_of_folder
from deepspeech_app.data.manifests import files as manifests
from deepspeech_app.errors import UserError, warn_first_few
from deepspeech_app.text.encoding import open_text

log = logging.getLogger(__name__)


def find_files(source: Path, pattern: str, corpus: str) -> list[Path]:
    """The matches at any depth, since archives unpack into folders of their own."""
    found = sorted(path for path in source.rglob(pattern) if not path.name.startswith("."))
    if not found:
        raise UserError(f"source: {source} does not look like {corpus}: it has no {pattern}.")
    return found


def numbered_lines(path: Path) -> Iterator[tuple[str, str]]:
    """The location (path:line) and the text of each line that is not blank."""
    with open_text(path, "file") as file:
        for number, line in enumerate(file, 1):
            if line.strip():
                yield f"{path}:{number}", line.strip("\n")


def keyed_lines(path: Path) -> Iterator[tuple[str, str, str]]:
    """The location, the first word and the rest of each line."""
    for where, line in numbered_lines(path):
        key, *rest = line.split(maxsplit=1)
        yield where, key, "".join(rest).strip()


def parse_segment(start: str, end: str, where: str) -> tuple[float, float | None]:
    """The offset and the duration. An end of -1 is the end of the file."""
    try:
        offset, stop = float(start), float(end)
    except ValueError:
        raise UserError(f"{where}: `{start} {end}` are not two times in seconds.") from None
    if not 0 <= offset < math.inf or not (stop == -1 or offset < stop < math.inf):
        raise UserError(f"{where}: the segment must start at 0 or later, and end after that.")
    return offset, None if stop == -1 else round(stop - offset, 6)


_AN4_LINE = re.compile(r"(?:<s>)?(?P<text>.*?)(?:</s>)?\s*\((?P<name>[^()]+)\)")
_TED_MARKUP = re.compile(r"<[^>]*>|\{[^}]*\}|\([^)]*\)")  # silences, noises, pronunciations


def read_an4(source: Path) -> Iterator[Clip]:
    root = find_files(source, "an4_train.fileids", "AN4")[0].parents[1]
    for split in ("train", "test"):
        listed = [line.strip() for _, line in numbered_lines(root / f"etc/an4_{split}.fileids")]
        files = {Path(name).name: root / "wav" / name for name in listed}
        for where, line in numbered_lines(root / f"etc/an4_{split}.transcription"):
            match = _AN4_LINE.fullmatch(line.strip())
            if not match or match["name"] not in files:
                raise UserError(f"{where}: expected `TEXT (a listed file's name)`.")
            stem = files[match["name"]]
            path = _first_existing(stem.with_suffix(".sph"), stem.with_suffix(".wav"))
            yield Clip(str(path), text=match["text"].strip(), speaker=stem.parent.name, split=split)


def read_librispeech(source: Path) -> Iterator[Clip]:
    for transcripts in find_files(source, "*.trans.txt", "LibriSpeech"):
        split = split_from_name(transcripts.absolute().parents[2].name)
        for _, name, text in keyed_lines(transcripts):
            path = _first_existing(
                *(transcripts.with_name(name + end) for end in (".wav", ".flac"))
            )
            yield Clip(str(path), text=text, speaker=name.partition("-")[0], split=split)


def read_common_voice(source: Path) -> Iterator[Clip]:
    root, *others = (clips.parent for clips in find_files(source, "clips", "Common Voice"))
    if others:
        raise UserError(f"source: {source} holds several languages. Name one, such as {root}.")
    parts = ["train", "dev", "test"] if (root / "train.tsv").exists() else ["validated"]
    for part in parts:
        table = root / f"{part}.tsv"
        for row in (
            manifests.read_manifest(str(table)) if table.exists() or part == "validated" else []
        ):
            if row.problem:
                raise UserError(f"{row.where}: {row.problem}.")
            name = row.path if "." in row.path else f"{row.path}.mp3"
            split = "train" if part == "validated" else split_from_name(part)
            yield Clip(str(root / "clips" / name), text=row.text, speaker=row.speaker, split=split)


def read_tedlium(source: Path) -> Iterator[Clip]:
    # Release 3 holds its talks more than once. `legacy` is the usual split, and is made of links.
    files = [file for root in source.rglob("legacy") for file in sorted(root.glob("*/stm/*.stm"))]
    files = files or find_files(source, "*.stm", "TED-LIUM")
    held_out = {file.name for file in files if split_from_name(file.parents[1].name) != "train"}
    for file in files:
        if file.name in held_out and split_from_name(file.parents[1].name) == "train":
            continue  # the talk is read under its own split
        for where, line in numbered_lines(file):
            if line.startswith(";;") or "ignore_time_segment_in_scoring" in line:
                continue
            if len(fields := line.split(maxsplit=5)) < 6:
                raise UserError(
                    f"{where}: expected `talk channel speaker start end <labels> text`."
                )
            talk, _, speaker, start, end, words = fields
            text = " ".join(_TED_MARKUP.sub("", words).split()).replace(" '", "'")
            path, split = file.parents[1] / f"sph/{talk}.sph", split_from_name(file.parents[1].name)
            times = parse_segment(start, end, where)
            yield Clip(str(path), *times, text=text, speaker=speaker, split=split)


def read_voxforge(source: Path) -> Iterator[Clip]:
    for prompts in find_files(source, "etc/PROMPTS", "VoxForge"):
        session = prompts.parents[1]
        user = session.name.partition("-")[0]
        speaker = session.name if user == "anonymous" else user
        for _, key, text in keyed_lines(prompts):
            name = key.rpartition("/")[2]
            path = _first_existing(session / f"flac/{name}.flac", session / f"wav/{name}.wav")
            yield Clip(str(path), text=text, speaker=speaker, split="train")


def read_ljspeech(source: Path) -> Iterator[Clip]:
    table = find_files(source, "metadata.csv", "LJSpeech")[0]
    for where, line in numbered_lines(table):
        name, *texts = line.split("|")
        if not texts:
            raise UserError(f"{where}: expected `name|text|text with numbers spelled out`.")
        path = table.parent / f"wavs/{name}.wav"
        yield Clip(str(path), text=texts[-1] or texts[0], split="train")


def _first_existing(first: Path, otherwise: Path) -> Path:
    return first if first.exists() else otherwise


def read_kaldi(source: Path) -> Iterator[Clip]:
    folders = [scp.parent for scp in find_files(source, "wav.scp", "a Kaldi data folder")]
    for folder in folders:
        if not set(folder.parents) & set(folders):  # Kaldi's split4/1/ and the like are copies
            yield from _read_kaldi_folder(folder)


def _read_kaldi_folder(folder: Path) -> Iterator[Clip]:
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
    split = split_from_name(folder.name)
    for where, key, text in keyed_lines(folder / "text"):
        if key not in segments or segments[key][0] not in audio:
            raise UserError(f"{where}: {key} has no audio in wav.scp or segments.")
        name, times = segments[key]
        yield Clip(str(audio[name]), *times, text=text, speaker=speakers.get(key), split=split)


def _segments(path: Path) -> dict[str, tuple[str, tuple[float | None, float | None]]]:
    segments: dict[str, tuple[str, tuple[float | None, float | None]]] = {}
    for where, key, rest in keyed_lines(path) if path.exists() else []:
        if len(fields := rest.split()) != 3:
            raise UserError(f"{where}: expected `utterance recording start end`.")
        segments[key] = fields[0], parse_segment(fields[1], fields[2], where)
    return segments


def read_folder(source: Path, suffix: str | None) -> Iterator[Clip]:
    """Audio files with a text file beside each. Subfolders name splits, and then speakers."""
    if not source.is_dir():
        raise UserError(f"source: {source} is not a folder.")
    endings = (".txt", ".TXT", ".lab") if not suffix else (suffix, f".{suffix}")
    for path in find_audio(source, endings):
        names = [path.with_name(stem + end) for stem in (path.stem, path.name) for end in endings]
        if transcript := next((name for name in names if name.exists() and name != path), None):
            text = " ".join(line.strip() for _, line in numbered_lines(transcript))
            split, folders = split_of_folder(path, source)
            yield Clip(str(path), text=text, speaker=folders[0] if folders else None, split=split)
        else:
            template = "%s has no %s beside it (see text_suffix). Left out."
            warn_first_few(log, template, path, names[0].name)
