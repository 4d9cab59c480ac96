"""Readers for published corpora, each in its own layout."""

import re
from collections.abc import Iterator
from pathlib import Path

from deepspeech_app.data.corpora.recording import (
    Recording,
    find_all,
    keyed_lines,
    lines_of,
    span,
    split_named,
)
from deepspeech_app.data.manifests.files import read_manifest
from deepspeech_app.errors import UserError

_AN4_LINE = re.compile(r"(?:<s>)?(?P<text>.*?)(?:</s>)?\s*\((?P<name>[^()]+)\)")
_TED_MARKUP = re.compile(r"<[^>]*>|\{[^}]*\}|\([^)]*\)")  # silences, noises, pronunciations


def read_an4(source: Path) -> Iterator[Recording]:
    root = find_all(source, "an4_train.fileids", "AN4")[0].parents[1]
    for split in ("train", "test"):
        listed = [line.strip() for _, line in lines_of(root / f"etc/an4_{split}.fileids")]
        files = {Path(name).name: root / "wav" / name for name in listed}
        for where, line in lines_of(root / f"etc/an4_{split}.transcription"):
            match = _AN4_LINE.fullmatch(line.strip())
            if not match or match["name"] not in files:
                raise UserError(f"{where}: expected `TEXT (a listed file's name)`.")
            stem = files[match["name"]]
            path = _either(stem.with_suffix(".sph"), stem.with_suffix(".wav"))
            yield Recording(path, match["text"].strip(), stem.parent.name, split)


def read_librispeech(source: Path) -> Iterator[Recording]:
    for transcripts in find_all(source, "*.trans.txt", "LibriSpeech"):
        split = split_named(transcripts.absolute().parents[2].name)
        for _, name, text in keyed_lines(transcripts):
            path = _either(*(transcripts.with_name(name + end) for end in (".wav", ".flac")))
            yield Recording(path, text, name.partition("-")[0], split)


def read_common_voice(source: Path) -> Iterator[Recording]:
    root, *others = (clips.parent for clips in find_all(source, "clips", "Common Voice"))
    if others:
        raise UserError(f"source: {source} holds several languages. Name one, such as {root}.")
    parts = ["train", "dev", "test"] if (root / "train.tsv").exists() else ["validated"]
    for part in parts:
        table = root / f"{part}.tsv"
        for row in read_manifest(str(table)) if table.exists() or part == "validated" else []:
            if row.problem:
                raise UserError(f"{table}:{row.line}: {row.problem}.")
            name = row.path if "." in row.path else f"{row.path}.mp3"
            split = "train" if part == "validated" else split_named(part)
            yield Recording(root / "clips" / name, row.text, row.speaker, split)


def read_tedlium(source: Path) -> Iterator[Recording]:
    files = find_all(source, "*.stm", "TED-LIUM")
    # Release 3 holds its talks more than once; `legacy` is the usual split.
    files = [file for file in files if "legacy" in file.relative_to(source).parts] or files
    for root in {file.parents[2] for file in files if file.parents[2].name == "legacy"}:
        files += sorted((root / "train/stm").glob("*.stm"))  # a link, which rglob does not follow
    for file in dict.fromkeys(files):
        for where, line in lines_of(file):
            if line.startswith(";;") or "ignore_time_segment_in_scoring" in line:
                continue
            if len(fields := line.split(maxsplit=5)) < 6:
                raise UserError(
                    f"{where}: expected `talk channel speaker start end <labels> text`."
                )
            talk, _, speaker, start, end, words = fields
            text = " ".join(_TED_MARKUP.sub("", words).split()).replace(" '", "'")
            path, split = file.parents[1] / f"sph/{talk}.sph", split_named(file.parents[1].name)
            yield Recording(path, text, speaker, split, *span(start, end, where))


def read_voxforge(source: Path) -> Iterator[Recording]:
    for prompts in find_all(source, "etc/PROMPTS", "VoxForge"):
        session = prompts.parents[1]
        user = session.name.partition("-")[0]
        for _, key, text in keyed_lines(prompts):
            name = key.rpartition("/")[2]
            path = _either(session / f"flac/{name}.flac", session / f"wav/{name}.wav")
            yield Recording(path, text, session.name if user == "anonymous" else user)


def read_ljspeech(source: Path) -> Iterator[Recording]:
    table = find_all(source, "metadata.csv", "LJSpeech")[0]
    for where, line in lines_of(table):
        name, *texts = line.split("|")
        if not texts:
            raise UserError(f"{where}: expected `name|text|text with numbers spelled out`.")
        yield Recording(table.parent / f"wavs/{name}.wav", texts[-1] or texts[0])


def _either(first: Path, otherwise: Path) -> Path:
    return first if first.exists() else otherwise
