"""Corpora that are manifests already: lists, Parquet files, and folders with a metadata.csv."""

import logging
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath

from deepspeech_app.clip import Clip
from deepspeech_app.corpora.recordings import annotation_files
from deepspeech_app.corpora.split_names import named_split, words_of
from deepspeech_app.data.manifests import files as manifests
from deepspeech_app.data.manifests.locating import locate
from deepspeech_app.data.manifests.row import Reading
from deepspeech_app.data.splitting import UNKNOWN_SPLIT
from deepspeech_app.errors import warn_first_few
from deepspeech_app.storage.folders import walk_files

log = logging.getLogger(__name__)

_METADATA = ("metadata.csv", "metadata.jsonl", "metadata.parquet")
# Common Voice's other lists: clips that were voted wrong, reported, or not checked yet.
_REJECTED = {"invalidated", "reported"}
_UNCHECKED = "other"
_ALL_CHECKED = "validated"  # it repeats the splits, and has more clips by the test's speakers


def read_manifest(source: Path, audio_folder: Path, split: str | None = None) -> Iterator[Clip]:
    """The usable rows of a manifest. Audio that is inside it is copied to `audio_folder`."""
    reading = Reading(str(source), audio_folder=audio_folder, keeps_columns=True)
    clips = list(manifests.read_manifest(str(source), reading))
    has_splits = any(named_split(words_of(cell)) for cell in {clip.split for clip in clips})
    for clip in clips:
        if clip.problem:
            warn_first_few(log, "%s: %s. Left out.", clip.where, clip.problem)
        elif has_splits and clip.split and not named_split(words_of(clip.split)):
            warn_first_few(log, "%s: %s. Left out.", clip.where, UNKNOWN_SPLIT)
        elif not (path := locate(clip.path, clip.manifest)):
            warn_first_few(log, "%s: %s does not exist. Left out.", clip.where, clip.path)
        else:
            yield clip._replace(
                path=path,
                duration=None if clip.offset is None else clip.duration,  # the file will tell
                member=None,  # a packed row stands for the audio that it was cut from
                split=_own_split(clip, source) or split or "train",
            )


def _own_split(clip: Clip, source: Path) -> str | None:
    """From its column; or, in one metadata file for all splits, from the clip's first folder."""
    folders = PureWindowsPath(clip.path.lower()).parts[:-1] if source.name in _METADATA else ()
    return named_split([*words_of(clip.split), *folders[:1]])


def split_of_manifest(path: Path) -> str | None:
    """The split that its name gives, as in test.jsonl or test/metadata.csv."""
    return named_split([*words_of(path.stem), path.absolute().parent.name.lower()])


def metadata_files(folder: Path) -> list[Path]:
    """The lists of a folder in the layout of Hugging Face's AudioFolder."""
    return [path for path in walk_files(folder) if path.name in _METADATA]


def read_audio_folder(source: Path, audio_folder: Path) -> Iterator[Clip]:
    """The rows of an AudioFolder's lists. The folders above a list may name its split."""
    for path in metadata_files(source):
        folders = path.relative_to(source).parts[:-1]
        yield from read_manifest(path, audio_folder, named_split(words_of(*reversed(folders))))


def read_parquet(source: Path, audio_folder: Path) -> Iterator[Clip]:
    """The rows of Parquet files. A folder or a name, as in test-00000.parquet, gives the split."""
    names = {
        path: words_of(path.name, *reversed(path.relative_to(source).parts[:-1]))
        for path in annotation_files(source, (".parquet",))
    }
    has_train = any(named_split(words) == "train" for words in names.values())
    has_checked = has_train or any(_ALL_CHECKED in words for words in names.values())
    unwanted = set(_REJECTED) if source.is_dir() else set()
    if has_checked:
        unwanted.add(_UNCHECKED)
    if has_train:
        unwanted.add(_ALL_CHECKED)
    for path, words in names.items():
        split = named_split(words)
        if not split and unwanted.intersection(words):
            warn_first_few(log, "%s is none of the corpus's splits. Left out.", path)
        else:
            yield from read_manifest(path, audio_folder, split)
