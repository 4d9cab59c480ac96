"""From a corpus in its own layout to train, val and test manifests."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from deepspeech_app.audio.headers import TOLERANCE_SECONDS
from deepspeech_app.audio.inspection import inspect_files
from deepspeech_app.config.commands import Corpus, PrepareConfig
from deepspeech_app.corpora import annotations, readers, subtitles
from deepspeech_app.corpora.archives import is_archive, unpack
from deepspeech_app.corpora.download import download
from deepspeech_app.corpora.splitting import add_missing_splits
from deepspeech_app.corpora.utterance import Utterance
from deepspeech_app.data.manifests.files import path_in_manifest, write_manifest
from deepspeech_app.errors import SettingError, UserError, count_hidden_warnings, warn_first_few
from deepspeech_app.storage.local import write_text
from deepspeech_app.storage.outputs import refuse_overwriting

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


def prepare(config: PrepareConfig) -> Iterator[str]:
    """Write the manifests, and say what each holds. Audio files stay where they are."""
    target = Path(config.target).expanduser()
    sources = [_fetch(source, target) for source in _sources(config)]
    names = [target / f"{split}.jsonl" for split in ("train", "val", "test")]
    refuse_overwriting({"target": {*names, target / "warnings.txt"}}, sources)
    found = [each for source in sources for each in _read(source, target, config)]
    utterances = _with_durations(found, config)
    if warnings := count_hidden_warnings():
        write_text(target / "warnings.txt", "".join(f"{line}\n" for line in warnings))
        log.warning("%s lists every warning.", target / "warnings.txt")
    if not utterances:
        raise UserError(f"source: no usable recording in {', '.join(map(str, sources))}.")
    utterances = add_missing_splits(utterances, config)
    for path in names:
        chosen = [utterance for utterance in utterances if utterance.split == path.stem]
        write_manifest(path, (_entry(utterance, target) for utterance in chosen))
        minutes = sum(utterance.duration or 0 for utterance in chosen) / 60
        speakers = len({utterance.speaker for utterance in chosen} - {None})
        who = f", {speakers} speaker{'s' * (speakers > 1)}" if speakers else ""
        yield f"{path}: {len(chosen)} utterance{'s' * (len(chosen) != 1)}{who}, {minutes:.1f} min"


def _read(source: Path, target: Path, config: PrepareConfig) -> Iterator[Utterance]:
    match config.corpus:
        case Corpus.elan:
            return annotations.read_elan(source, config.tiers)
        case Corpus.textgrid:
            return annotations.read_textgrid(source, config.tiers)
        case Corpus.subtitles:
            return subtitles.read_subtitles(source, config.text_suffix)
        case Corpus.folder:
            return readers.read_folder(source, config.text_suffix)
        case Corpus.manifest:
            return readers.read_manifest(source, target / "clips")
        case Corpus.parquet:
            return readers.read_parquet(source, target / "clips")
    read: Callable[[Path], Iterator[Utterance]] = getattr(readers, f"read_{config.corpus}")
    return read(source)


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


def _with_durations(utterances: list[Utterance], config: PrepareConfig) -> list[Utterance]:
    infos = inspect_files(list({str(each.path): None for each in utterances}), deep=False)
    kept, filtered = [], 0
    for utterance in dict.fromkeys(utterances):  # merged sources may overlap
        seconds, problem, *_ = infos[str(utterance.path)]
        left = seconds - (utterance.offset or 0)
        duration = utterance.duration or left
        if not problem and (left <= 0 or duration > left + _MAX_OVERRUN_SECONDS):
            end = (utterance.offset or 0) + max(duration, 0)
            problem = f"lasts {seconds:.2f} s, but {utterance.text[:40]!r} runs to {end:.2f} s"
        duration = left if duration > left + TOLERANCE_SECONDS else duration
        fits = config.min_duration <= duration <= (config.max_duration or duration)
        if problem or not utterance.text.strip():
            reason = problem or "has an empty transcript"
            warn_first_few(log, "%s %s. Left out.", utterance.path, reason)
        elif fits or utterance.split == "test":  # a filtered test set would not be comparable
            kept.append(replace(utterance, duration=duration))
        else:
            filtered += 1
    if filtered:
        log.info("Left out %d recordings for their duration.", filtered)
    return kept


def _entry(utterance: Utterance, target: Path) -> dict[str, object]:
    entry = {
        "audio_filepath": path_in_manifest(str(utterance.path), target),
        "text": utterance.text,
        "duration": round(utterance.duration or 0, 6),
        "offset": utterance.offset,
        "speaker": utterance.speaker,
        "channel": utterance.channel,
    }
    return {key: value for key, value in entry.items() if value is not None}
