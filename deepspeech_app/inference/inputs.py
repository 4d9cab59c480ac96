"""What `transcribe` and `align` work on: files, folders, globs, manifests and plain texts."""

import glob
import logging
import os
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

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
from deepspeech_app.storage.folders import walk_files
from deepspeech_app.text.encoding import open_text

if TYPE_CHECKING:  # `correct` reads its manifest before torch is loaded
    from deepspeech_app.inference.recogniser import Recogniser

log = logging.getLogger(__name__)

MAX_TEXT_CHARACTERS = 2_000_000  # some 40 hours of speech
_NOT_PLAIN = {
    **dict.fromkeys((".doc", ".docx", ".odt", ".pdf", ".rtf"), "Save it as a .txt file"),
    **dict.fromkeys((".eaf", ".textgrid", ".srt", ".vtt"), "It has times already; use `prepare`"),
}


class Failures:
    """Counts the bad inputs. One does not stop the rest, and the command fails at its end."""

    count = 0

    def add(self, error: object) -> None:
        """Report one now."""
        self.count += 1
        log.error("%s.", str(error).rstrip("."))

    def check(self, total: int, unit: str) -> None:
        """Fail if there were any."""
        if self.count:
            raise UserError(f"{self.count} of {total} {unit} could not be used.")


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
    if output_dir:  # leave out the links that an earlier launch put beside its TextGrids
        files = set(map(os.path.abspath, found))
        folder = Path(output_dir).absolute()
        own = (each for each in map(Path, files) if each.is_symlink() and folder in each.parents)
        links = {str(each) for each in own if os.readlink(each) in files}
        found = [each for each in found if os.path.abspath(each) not in links]
    if not found:
        raise UserError(f"audio_path: there is no recording at {pattern}.")
    return found


def file_clips(
    paths: Iterable[str], recogniser: "Recogniser", failures: Failures
) -> Iterator[Clip]:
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
    return usable_clips(listed, failures)


def usable_clips(listed: list[Clip], failures: Failures) -> list[Clip]:
    """Those whose audio is there, each with its duration and digest."""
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
    in_folder = partial(find_audio, expected=(suffix, suffix.upper()))
    paths = find_files(audio_path, in_folder, output_dir)
    root = Path(audio_path).expanduser()
    is_folder = root.is_dir()
    if not is_folder:
        root = Path(os.path.commonpath([Path(path).absolute().parent for path in paths]))
    text_root = Path(text_path).expanduser() if text_path else root
    if not text_root.is_dir():
        if len(paths) > 1:
            raise SettingError(f"text_path: {len(paths)} recordings need a folder of texts.")
        return {paths[0]: text_root}

    listing = cache(_by_folded_name)
    owners: dict[Path, str] = {}  # each text's recording, in the best of its formats
    for name in sorted(paths, key=lambda name: format_rank(Path(name))):
        path = Path(name)
        inside = os.path.relpath(path.parent, root)
        files = listing(text_root / inside if text_path else path.parent)
        text = files.get(folded(path.name + suffix)) or files.get(folded(path.stem + suffix))
        if text in owners:
            warn_first_few(log, "%s is aligned with %s, and not %s.", text, owners[text], path.name)
        elif text:
            owners[text] = name
    if not owners:
        raise UserError(
            f"No recording has a text, such as {Path(paths[0]).stem}{suffix} for {paths[0]}. "
            "Name it with text_path, or its ending with text_suffix."
        )

    texts = {name: text for text, name in owners.items()}
    if others := [name for name in paths if name not in texts]:
        named = ", ".join(others[:SHOWN_WARNINGS])
        if len(others) > SHOWN_WARNINGS:
            named += ", ..."
        log.warning("Left out for lack of a %s file (%d): %s", suffix, len(others), named)
    if is_folder:
        for text in walk_files(text_root):
            if text.name.lower().endswith(suffix.lower()) and text not in owners:
                warn_first_few(log, "%s has no recording of the same name. Left out.", text)
    return {name: texts[name] for name in paths if name in texts}


def _by_folded_name(folder: Path) -> dict[str, Path]:
    return {folded(path.name): path for path in folder.glob("*")}


def read_plain_text(path: Path) -> str:
    """Read a text to align. A document, or a file that has times already, is refused."""
    if path.suffix.lower() in _NOT_PLAIN:
        raise UserError(f"{path} is not plain text. {_NOT_PLAIN[path.suffix.lower()]}.")
    with open_text(path, "text") as file:
        text = file.read(MAX_TEXT_CHARACTERS + 1)
    if len(text) > MAX_TEXT_CHARACTERS:
        raise UserError(f"{path} is over the limit of {MAX_TEXT_CHARACTERS:,} characters.")
    return text
