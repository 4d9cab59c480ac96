"""From a corpus in its own layout to train, val and test manifests."""

import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from deepspeech_app.config.commands import Corpus, PrepareConfig
from deepspeech_app.data.corpora import own, published
from deepspeech_app.data.corpora.fetch import download, is_archive, unpack
from deepspeech_app.data.corpora.recording import Recording
from deepspeech_app.data.examining import examine_all
from deepspeech_app.data.keys import Stream, generator
from deepspeech_app.data.manifests.files import write_manifest
from deepspeech_app.errors import SettingError, UserError

log = logging.getLogger(__name__)

_READERS: dict[Corpus, Callable[[Path], Iterable[Recording]]] = {
    Corpus.an4: published.read_an4,
    Corpus.librispeech: published.read_librispeech,
    Corpus.common_voice: published.read_common_voice,
    Corpus.tedlium: published.read_tedlium,
    Corpus.voxforge: published.read_voxforge,
    Corpus.ljspeech: published.read_ljspeech,
    Corpus.kaldi: own.read_kaldi,
    Corpus.folder: own.read_folder,
    Corpus.manifest: own.read_any_manifest,
}
_DOWNLOADS = {
    Corpus.an4: ["https://huggingface.co/datasets/espnet/an4/resolve/main/an4_sphere.tar.gz"],
    Corpus.librispeech: [
        f"https://www.openslr.org/resources/12/{part}.tar.gz"
        for part in ("train-clean-100", "dev-clean", "test-clean")
    ],
    Corpus.ljspeech: ["https://data.keithito.com/data/speech/LJSpeech-1.1.tar.bz2"],
}
_FEWEST_SPEAKERS = 3  # to split by


def prepare(config: PrepareConfig) -> Iterator[str]:
    """Write the manifests, and say what each holds. The audio stays where it is."""
    target = Path(config.target).expanduser()
    sources = [_fetch(source, target) for source in _sources(config)]
    names = [target / f"{split}.jsonl" for split in ("train", "val", "test")]
    if clash := {name.resolve() for name in names} & {source.resolve() for source in sources}:
        raise SettingError(f"target: {clash.pop()} is a source, and would be overwritten.")
    read = _READERS[config.corpus]
    recordings = _measured([each for source in sources for each in read(source)], config)
    if not recordings:
        raise UserError(f"source: no usable recording in {', '.join(map(str, sources))}.")
    recordings = _fill_splits(recordings, config)
    for path in names:
        chosen = [recording for recording in recordings if recording.split == path.stem]
        write_manifest(path, (_entry(recording, target) for recording in chosen))
        minutes = sum(recording.duration or 0 for recording in chosen) / 60
        speakers = len({recording.speaker for recording in chosen} - {None})
        who = f", {speakers} speaker{'s' * (speakers > 1)}" if speakers else ""
        yield f"{path}: {len(chosen)} utterances{who}, {minutes:.1f} min"


def _sources(config: PrepareConfig) -> list[str]:
    if not config.sources and config.corpus not in _DOWNLOADS:
        raise SettingError(f"corpus={config.corpus} cannot be downloaded for you: give source=.")
    return config.sources or _DOWNLOADS[config.corpus]


def _fetch(source: str, target: Path) -> Path:
    is_remote = source.startswith(("http://", "https://"))
    path = download(source, target) if is_remote else Path(source).expanduser()
    if not path.exists():
        raise UserError(f"source: {source} does not exist.")
    return unpack(path, target) if path.is_file() and is_archive(path) else path


def _measured(recordings: list[Recording], config: PrepareConfig) -> list[Recording]:
    findings = examine_all(list({str(each.path): None for each in recordings}), deep=False)
    kept, filtered = [], 0
    for recording in dict.fromkeys(recordings):  # merged sources may repeat one another
        seconds, problem = findings[str(recording.path)]
        duration = recording.duration or seconds - (recording.offset or 0)
        fits = config.min_duration <= duration <= (config.max_duration or duration)
        if problem or not recording.text.strip():
            log.warning("%s %s. Left out.", recording.path, problem or "has an empty transcript")
        elif fits or recording.split == "test":  # or scores would not compare with published ones
            kept.append(replace(recording, duration=duration))
        else:
            filtered += 1
    if filtered:
        log.info("Left out %d recordings for their duration.", filtered)
    return kept


def _fill_splits(recordings: list[Recording], config: PrepareConfig) -> list[Recording]:
    """Keep the corpus's own splits, and hold whole speakers out of training for those it lacks."""
    present = {recording.split for recording in recordings}
    if "train" not in present:
        log.info("The source has no training part, so all of it is split anew.")
        recordings, present = [replace(each, split="train") for each in recordings], {"train"}
    shares = {"val": config.val_share, "test": config.test_share}
    wanted = {split: share for split, share in shares.items() if share and split not in present}
    speakers = {each.speaker for each in recordings if each.split == "train"} - {None}
    by_speaker = len(speakers) >= _FEWEST_SPEAKERS
    if wanted and not by_speaker:
        log.warning("There are too few known speakers to hold any out, so files are split instead.")

    def group(recording: Recording) -> str:
        name = f"{recording.path} {recording.offset}"
        return recording.speaker or name if by_speaker else name

    groups = sorted({group(each) for each in recordings if each.split == "train"})
    order = generator(config.seed, Stream.HOLD_OUT).permutation(len(groups)).tolist()
    held: dict[str, str] = {}
    for split, share in wanted.items():
        count = min(max(1, round(len(groups) * share)), len(order) - 1)
        held |= {groups[index]: split for index in order[:count]}
        del order[:count]
    return [
        replace(each, split=held.get(group(each), "train")) if each.split == "train" else each
        for each in recordings
    ]


def _entry(recording: Recording, target: Path) -> dict[str, object]:
    path, folder = recording.path.resolve(), target.resolve()
    # Relative where the audio lies inside the target, so that the folder can be moved whole.
    entry = {
        "audio_filepath": str(path.relative_to(folder) if path.is_relative_to(folder) else path),
        "text": recording.text,
        "duration": round(recording.duration or 0, 6),
        "offset": recording.offset,
        "speaker": recording.speaker,
    }
    return {key: value for key, value in entry.items() if value is not None}
