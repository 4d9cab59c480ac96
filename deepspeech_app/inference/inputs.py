"""What `transcribe` and `align` work on: files, folders, globs, manifests and plain texts."""

import glob
import logging
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path

from deepspeech_app.audio.inspection import AudioInfo, Depth, inspect_files
from deepspeech_app.audio.source import find_audio
from deepspeech_app.clip import Clip
from deepspeech_app.corpora.recordings import folded, format_rank
from deepspeech_app.data.manifests.files import read_manifest
from deepspeech_app.data.manifests.locating import locate_audio
from deepspeech_app.data.manifests.row import Reading
from deepspeech_app.errors import (
    SHOWN_WARNINGS,
    AudioError,
    SettingError,
    UserError,
    warn_first_few,
)
from deepspeech_app.inference.recogniser import Recogniser
from deepspeech_app.storage.folders import walk_files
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


def file_clips(paths: Iterable[str], recogniser: Recogniser, failures: Failures) -> Iterator[Clip]:
    """The clips that these files hold."""
    for path in paths:
        try:
            yield from recogniser.task.clips_in(path, recogniser.sample_rate)
        except AudioError as error:
            failures.add(error)


def manifest_clips(manifest: str, needs_text: bool, failures: Failures) -> list[Clip]:
    """The usable rows of a manifest, each with its duration and digest."""
    reading = Reading(manifest, needs_text=needs_text, keeps_columns=True)
    listed = list(locate_audio(read_manifest(manifest, reading)))
    if not listed:
        raise UserError(f"The manifest {manifest} has no rows.")
    loose = dict.fromkeys(clip.path for clip in listed if not (clip.problem or clip.member))
    infos = inspect_files(list(loose), Depth.HEADER)
    usable = []
    for clip in listed:
        if not (clip.problem or clip.member):
            clip = _measured(clip, infos[clip.path])
        if clip.problem:
            failures.add(f"{clip.where}: {clip.problem}")
        else:
            usable.append(clip)
    return usable


def _measured(clip: Clip, info: AudioInfo) -> Clip:
    if clip.offset is not None:
        info = info.of_segment(clip.offset, clip.seconds)
    if info.problem:
        return clip._replace(problem=f"{clip.path} {info.problem}")
    return clip._replace(duration=info.seconds, digest=info.digest)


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
