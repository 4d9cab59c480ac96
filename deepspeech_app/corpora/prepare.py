"""From a corpus in its own layout to train, val and test manifests."""

import json
import logging
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from deepspeech_app.audio.headers import TOLERANCE_SECONDS
from deepspeech_app.audio.inspection import AudioInfo, Depth, inspect_files
from deepspeech_app.audio.source import is_audio
from deepspeech_app.clip import Clip
from deepspeech_app.config.commands import Corpus, PrepareConfig
from deepspeech_app.corpora import annotations, iwslt, readers, subtitles, tables
from deepspeech_app.corpora.archives import is_archive, unpack
from deepspeech_app.corpora.download import download
from deepspeech_app.corpora.split_names import named_split, words_of
from deepspeech_app.corpora.splitting import (
    add_missing_splits,
    describe_split,
    read_earlier_split,
    warn_of_conflicts,
    without_repeats,
)
from deepspeech_app.data.manifests.writing import manifest_entry, seen_from, write_manifest
from deepspeech_app.errors import (
    SettingError,
    UserError,
    count_hidden_warnings,
    counted,
    warn_first_few,
)
from deepspeech_app.storage.folders import walk_files
from deepspeech_app.storage.local import write_text
from deepspeech_app.storage.outputs import Writer

log = logging.getLogger(__name__)

_DOWNLOADS = {
    Corpus.an4: ["https://huggingface.co/datasets/espnet/an4/resolve/main/an4_sphere.tar.gz"],
    Corpus.librispeech: [
        f"https://www.openslr.org/resources/12/{part}.tar.gz"
        for part in ("train-clean-100", "dev-clean", "test-clean")
    ],
    Corpus.ljspeech: ["https://data.keithito.com/data/speech/LJSpeech-1.1.tar.bz2"],
}
_MAX_OVERRUN_SECONDS = 2  # the last subtitle often lingers after the recording
_SETTINGS = ".deepspeech-split"  # those that the target's manifests were split with


def prepare(config: PrepareConfig) -> Iterator[str]:
    """Write the manifests, and say what each holds. Audio files stay where they are."""
    target = Path(config.target).expanduser()
    writer = Writer("prepare", config.overwrite)
    shares = {"val": config.val_share, "test": config.test_share}
    paths = {split: target / f"{split}.jsonl" for split in ("train", *shares)}
    # With a share of 0, the user's own file of that name stays, and its rows are not trained on.
    theirs = [s for s in shares if not shares[s] and not writer.may_replace(paths[s])]
    written = {split: path for split, path in paths.items() if split not in theirs}
    warnings_path = target / "warnings.txt"
    writer.check({"target": {*written.values(), warnings_path}}, _sources(config))

    sources = [_fetch(source, target) for source in _sources(config)]
    found = [each for source in sources for each in _read(source, target, config)]
    clips = _with_durations(_each_once(found), config)
    warn_of_conflicts(clips)
    _write_warnings(warnings_path, writer)
    if not clips:
        raise UserError(f"source: no usable recording in {', '.join(map(str, sources))}.")

    settings = json.dumps(shares | {"seed": config.seed})
    earlier = read_earlier_split(paths.values())
    binding = earlier
    if not _was_split_with(settings, target):
        binding = read_earlier_split(paths[split] for split in theirs)
    clips = add_missing_splits(without_repeats(clips), shares, config.seed, binding)
    for warning in describe_split(clips, earlier):
        log.warning("%s", warning)

    for split in theirs:
        yield f"{paths[split]}: kept as it is, since prepare did not write it"
    # The training set goes last: after a stop, it must not be all that is known of the split.
    parts = {split: [each for each in clips if each.split == split] for split in written}
    for split in reversed(written):
        write_manifest(written[split], (_entry(clip, target) for clip in parts[split]), writer)
    write_text(target / _SETTINGS, settings)
    for split, path in written.items():
        yield f"{path}: {_describe(parts[split])}"


def _was_split_with(settings: str, target: Path) -> bool:
    """Other shares or another seed ask for another split."""
    path = target / _SETTINGS
    return not path.is_file() or path.read_text() == settings


def _write_warnings(path: Path, writer: Writer) -> None:
    if warnings := count_hidden_warnings():
        writer.write_text(path, "".join(f"{line}\n" for line in warnings))
        log.warning("%s lists every warning.", path)
    else:
        writer.delete(path)


def _describe(clips: list[Clip]) -> str:
    minutes = sum(clip.seconds for clip in clips) / 60
    parts = [counted(len(clips), "utterance")]
    if speakers := {clip.speaker for clip in clips} - {None}:
        parts.append(counted(len(speakers), "speaker"))
    parts.append(f"{minutes:.1f} min")
    if drafts := sum(clip.is_draft for clip in clips):
        parts.append(f"with {counted(drafts, 'uncorrected draft')} by a model")
    return ", ".join(parts)


def _read(source: Path, target: Path, config: PrepareConfig) -> Iterator[Clip]:
    match config.corpus:
        case Corpus.elan:
            return annotations.read_elan(source, config.tiers)
        case Corpus.textgrid:
            return annotations.read_textgrid(source, config.tiers)
        case Corpus.subtitles:
            return subtitles.read_subtitles(source, config.text_suffix)
        case Corpus.folder | Corpus.manifest if _has_metadata(source, config):
            return tables.read_audio_folder(source, target / "clips")
        case Corpus.folder:
            return readers.read_folder(source, config.text_suffix)
        case Corpus.manifest:
            split = tables.split_of_manifest(source) if len(config.sources) > 1 else None
            return tables.read_manifest(source, target / "clips", split)
        case Corpus.iwslt:
            return iwslt.read_iwslt(source, config.text_suffix)
        case Corpus.parquet:
            return tables.read_parquet(source, target / "clips")
    read: Callable[[Path], Iterator[Clip]] = getattr(readers, f"read_{config.corpus}")
    return read(source)


def _has_metadata(source: Path, config: PrepareConfig) -> bool:
    """Whether a folder's texts are in metadata files, and not beside each clip."""
    if config.text_suffix or not source.is_dir() or not tables.metadata_files(source):
        return False
    if config.corpus is Corpus.manifest:
        return True
    recordings = filter(is_audio, walk_files(source))
    return not any(path.with_suffix(".txt").exists() for path in recordings)


def _sources(config: PrepareConfig) -> list[str]:
    if not config.sources and config.corpus not in _DOWNLOADS:
        raise SettingError(f"corpus={config.corpus} cannot be downloaded for you: give source=.")
    return config.sources or _DOWNLOADS[config.corpus]


def _fetch(source: str, target: Path) -> Path:
    is_remote = source.startswith(("http://", "https://"))
    path = download(source, target) if is_remote else Path(source).expanduser()
    if not (path.exists() or Path(str(path).rpartition("#")[0]).is_file()):  # or a workbook's sheet
        raise UserError(f"source: {source} does not exist.")
    return unpack(path, target) if path.is_file() and is_archive(path) else path


def _each_once(clips: list[Clip]) -> list[Clip]:
    """Leave out the rows that are listed again, as merged sources may overlap."""
    distinct: dict[Clip, Clip] = {}
    for clip in clips:
        path = str(Path(clip.path))
        unlisted = clip._replace(
            path=path, manifest="", line=None, own_columns=None, column_names=None
        )
        distinct.setdefault(unlisted, clip)
    if repeats := len(clips) - len(distinct):
        log.info("Rows that are listed again, and used once: %d.", repeats)
    return list(distinct.values())


def _with_durations(clips: list[Clip], config: PrepareConfig) -> list[Clip]:
    """The clips that are usable and of a wanted length, each with its duration and digest."""
    infos = inspect_files(list({clip.path: None for clip in clips}), Depth.HEADER)
    kept = []
    filtered = 0
    for listed in clips:
        clip = _measured(listed, infos[listed.path])
        fits = config.min_duration <= clip.seconds <= (config.max_duration or clip.seconds)
        if clip.problem or not clip.text.strip():
            reason = clip.problem or "has an empty transcript"
            warn_first_few(log, "%s %s. Left out.", clip.path, reason)
        elif fits or clip.split == "test":  # a filtered test set would not be comparable
            kept.append(clip)
        else:
            filtered += 1
    if filtered:
        log.info("Left out %d recordings for their duration.", filtered)
    return kept


def _measured(clip: Clip, file: AudioInfo) -> Clip:
    name = repr(clip.text[:40])  # not every corpus has lines to name
    found = file.of_segment(clip.offset or 0, clip.seconds, _MAX_OVERRUN_SECONDS, name)
    # Times that every reader accepts stay as the corpus gives them.
    is_near = 0 < clip.seconds <= found.seconds + TOLERANCE_SECONDS
    duration = clip.seconds if is_near else found.seconds
    return clip._replace(duration=duration, digest=file.digest, problem=found.problem)


def _entry(clip: Clip, target: Path) -> dict[str, Any]:
    # The file that a row is in now gives its split.
    listed = clip.own_columns or {}
    own = {name: cell for name, cell in listed.items() if not _names_split(name, cell)}
    return manifest_entry(seen_from(target, clip._replace(own_columns=own)))


def _names_split(name: str, cell: object) -> bool:
    return name.strip().lower() == "split" and bool(named_split(words_of(str(cell))))
