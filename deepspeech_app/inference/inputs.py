"""What `transcribe` and `align` work on: files, folders, globs, manifests and plain texts."""

import glob
import logging
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path

from deepspeech_app.audio.decode import stream_audio
from deepspeech_app.audio.headers import TOLERANCE_SECONDS
from deepspeech_app.audio.inspection import Depth, inspect_files
from deepspeech_app.audio.source import AudioSource, find_audio
from deepspeech_app.corpora.recordings import folded, format_rank
from deepspeech_app.data.manifests.files import read_manifest
from deepspeech_app.data.manifests.row import Reading, Row, locate
from deepspeech_app.errors import (
    SHOWN_WARNINGS,
    AudioError,
    SettingError,
    UserError,
    warn_first_few,
)
from deepspeech_app.inference.recogniser import Recogniser
from deepspeech_app.storage.folders import walk_files
from deepspeech_app.tasks.task import Recording
from deepspeech_app.text.encoding import open_text

log = logging.getLogger(__name__)

MAX_TEXT_CHARACTERS = 2_000_000  # some 40 hours of speech
_NOT_PLAIN = {
    **dict.fromkeys((".doc", ".docx", ".odt", ".pdf", ".rtf"), "Save it as a .txt file"),
    **dict.fromkeys((".eaf", ".textgrid", ".srt", ".vtt"), "It has times already; use `prepare`"),
}


@dataclass
class Failures:
    """One bad input does not stop the rest. The command fails at its end."""

    messages: list[str] = field(default_factory=list)

    def add(self, error: object) -> None:
        self.messages.append(str(error).rstrip("."))
        log.error("%s.", self.messages[-1])

    def check(self, total: int, unit: str) -> None:
        if self.messages:
            raise UserError(f"{len(self.messages)} of {total} {unit} could not be used.")


def find_files(
    pattern: str, in_folder: Callable[[Path], list[Path]], output_dir: str | None
) -> list[str]:
    """A file, the recordings in a folder, or the matches of a glob."""
    path = Path(pattern).expanduser()
    if path.is_dir():
        found = list(map(str, in_folder(path)))
    elif Path(pattern).exists():
        found = [pattern]
    else:
        found = sorted(filter(os.path.isfile, glob.glob(str(path), recursive=True)))
    if output_dir:  # the links that an earlier launch put beside its TextGrids
        files, folder = set(map(os.path.abspath, found)), Path(output_dir).absolute()
        own = (each for each in map(Path, files) if each.is_symlink() and folder in each.parents)
        links = {str(each) for each in own if os.readlink(each) in files}
        found = [each for each in found if os.path.abspath(each) not in links]
    if not found:
        raise UserError(f"audio_path: there is no recording at {pattern}.")
    return found


def file_recordings(
    paths: Iterable[str], recogniser: Recogniser, failures: Failures
) -> Iterator[Recording]:
    for path in paths:
        try:
            yield from recogniser.task.recordings_in(path, recogniser.sample_rate)
        except AudioError as error:
            failures.add(error)


def manifest_recordings(
    manifest: str, needs_text: bool, rate: int, failures: Failures
) -> list[Recording]:
    rows = []
    for row in read_manifest(
        manifest, Reading(manifest, needs_text=needs_text, keeps_columns=True)
    ):
        where, name = f"{manifest}:{row.line}: ", row.member.shard if row.member else row.path
        if found := not row.problem and locate(name, manifest):
            rows.append((row, found[0], where))
        else:
            failures.add(where + (row.problem or f"{name} does not exist"))
    if not (rows or failures.messages):
        raise UserError(f"The manifest {manifest} has no rows.")
    return _recordings(rows, rate, failures)


def _recordings(rows: list[tuple[Row, str, str]], rate: int, failures: Failures) -> list[Recording]:
    """Each row comes with the address of its audio, and with its place for messages."""
    addresses = dict.fromkeys(address for row, address, _ in rows if not row.member)
    infos = inspect_files(list(addresses), Depth.HEADER)
    recordings = []
    for row, address, where in rows:
        if member := row.member:
            name, seconds, checksum = row.path, row.duration or 0, member.crc32
            source = AudioSource(address, byte_range=(member.start, member.size), checksum=checksum)
        else:
            name, checksum = address, infos[address].digest
            seconds, problem, *_ = infos[address]
            source = AudioSource(address, channel=row.channel, checksum=checksum)
            if row.offset is not None and not problem:
                end = row.offset + (row.duration or 0)
                if row.offset >= seconds or end > seconds + TOLERANCE_SECONDS:
                    problem = f"lasts {seconds:.2f} s, but the row runs to {end:.2f} s"
                seconds = min(row.duration or seconds, seconds - row.offset)
                source = replace(source, offset=row.offset, seconds=seconds)
            if problem:
                failures.add(f"{where}{address} {problem}")
                continue
        read = partial(stream_audio, source, rate)
        details = (
            row.line,
            row.segment[0],
            row.channel,
            row.speaker,
            checksum,
            row.own_columns or {},
        )
        recordings.append(Recording(name, seconds, read, "", row.text, *details))
    return recordings


def find_texts(
    audio_path: str, text_path: str | None, suffix: str, output_dir: str | None
) -> dict[str, Path]:
    """Each recording that has a text, and that text's file."""
    paths = find_files(
        audio_path, partial(find_audio, expected=(suffix, suffix.upper())), output_dir
    )
    given, root = Path(text_path or "").expanduser(), Path(audio_path).expanduser()
    if text_path and not given.is_dir():
        if len(paths) > 1:
            raise SettingError(f"text_path: {len(paths)} recordings need a folder of texts.")
        return {paths[0]: given}
    if not root.is_dir():
        root = Path(os.path.commonpath([Path(path).absolute().parent for path in paths]))
    listing, owners = cache(_by_folded_name), dict[Path, str]()
    for path in sorted(map(Path, paths), key=format_rank):
        inside = os.path.relpath(path.parent, root)
        files = listing(given / inside if text_path else path.parent)
        names = (folded(name + suffix) for name in (path.name, path.stem))
        text = next((files[name] for name in names if name in files), None)
        if text and (owner := owners.setdefault(text, str(path))) != str(path):
            warn_first_few(log, "%s is aligned with %s, and not %s.", text, owner, path.name)
    if not owners:
        raise UserError(
            f"No recording has a text, such as {Path(paths[0]).stem}{suffix} for {paths[0]}. "
            "Name it with text_path, or its ending with text_suffix."
        )
    texts = {path: text for text, path in owners.items()}
    _report_unpaired(paths, texts, suffix)
    if Path(audio_path).expanduser().is_dir():
        for text in walk_files(given if text_path else root):
            if text.name.lower().endswith(suffix.lower()) and text not in owners:
                warn_first_few(log, "%s has no recording of the same name. Left out.", text)
    return {path: texts[str(Path(path))] for path in paths if str(Path(path)) in texts}


def _report_unpaired(paths: list[str], texts: dict[str, Path], suffix: str) -> None:
    if others := [path for path in paths if str(Path(path)) not in texts]:
        named = ", ".join(others[:SHOWN_WARNINGS]) + ", ..." * (len(others) > SHOWN_WARNINGS)
        log.warning("Left out for lack of a %s file (%d): %s", suffix, len(others), named)


def _by_folded_name(folder: Path) -> dict[str, Path]:
    entries: Iterator[Path] = folder.iterdir() if folder.is_dir() else iter(())
    return {folded(path.name): path for path in entries}


def read_plain_text(path: Path) -> str:
    if path.suffix.lower() in _NOT_PLAIN:
        raise UserError(f"{path} is not plain text. {_NOT_PLAIN[path.suffix.lower()]}.")
    with open_text(path, "text") as file:
        text = file.read(MAX_TEXT_CHARACTERS + 1)
    if len(text) > MAX_TEXT_CHARACTERS:
        raise UserError(f"{path} is over the limit of {MAX_TEXT_CHARACTERS:,} characters.")
    return text
