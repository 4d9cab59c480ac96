"""From a corpus in its own layout to train, val and test manifests."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from deepspeech_app.audio.inspection import inspect_files
from deepspeech_app.config.commands import Corpus, PrepareConfig
from deepspeech_app.corpora import readers
from deepspeech_app.corpora.download import download, is_archive, unpack
from deepspeech_app.corpora.readers import Utterance
from deepspeech_app.data.manifests.files import write_manifest
from deepspeech_app.data.seeding import RandomStream, generator
from deepspeech_app.errors import SettingError, UserError, count_hidden_warnings, warn_first_few
from deepspeech_app.storage.local import write_text

log = logging.getLogger(__name__)

_DOWNLOADS = {
    Corpus.an4: ["https://huggingface.co/datasets/espnet/an4/resolve/main/an4_sphere.tar.gz"],
    Corpus.librispeech: [
        f"https://www.openslr.org/resources/12/{part}.tar.gz"
        for part in ("train-clean-100", "dev-clean", "test-clean")
    ],
    Corpus.ljspeech: ["https://data.keithito.com/data/speech/LJSpeech-1.1.tar.bz2"],
}
_MIN_SPEAKERS = 3  # to split by


def prepare(config: PrepareConfig) -> Iterator[str]:
    """Write the manifests, and say what each holds. The audio stays where it is."""
    target = Path(config.target).expanduser()
    sources = [_fetch(source, target) for source in _sources(config)]
    names = [target / f"{split}.jsonl" for split in ("train", "val", "test")]
    if clash := {name.resolve() for name in names} & {source.resolve() for source in sources}:
        raise SettingError(f"target: {clash.pop()} is a source, and would be overwritten.")
    read = getattr(readers, f"read_{config.corpus}")
    utterances = _with_durations([each for source in sources for each in read(source)], config)
    if warnings := count_hidden_warnings():
        write_text(target / "warnings.txt", "".join(f"{line}\n" for line in warnings))
        log.warning("All %d are listed in %s.", len(warnings), target / "warnings.txt")
    if not utterances:
        raise UserError(f"source: no usable recording in {', '.join(map(str, sources))}.")
    utterances = _add_missing_splits(utterances, config)
    for path in names:
        chosen = [utterance for utterance in utterances if utterance.split == path.stem]
        write_manifest(path, (_entry(utterance, target) for utterance in chosen))
        minutes = sum(utterance.duration or 0 for utterance in chosen) / 60
        speakers = len({utterance.speaker for utterance in chosen} - {None})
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


def _with_durations(utterances: list[Utterance], config: PrepareConfig) -> list[Utterance]:
    infos = inspect_files(list({str(each.path): None for each in utterances}), deep=False)
    kept, filtered = [], 0
    for utterance in dict.fromkeys(utterances):  # merged sources may overlap
        seconds, problem = infos[str(utterance.path)]
        duration = utterance.duration or seconds - (utterance.offset or 0)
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


def _add_missing_splits(utterances: list[Utterance], config: PrepareConfig) -> list[Utterance]:
    """Keep the corpus's own splits. For missing ones, hold whole speakers out of training."""
    present = {utterance.split for utterance in utterances}
    if "train" not in present:
        log.info("The source has no training part, so all of it is split again.")
        utterances, present = [replace(each, split="train") for each in utterances], {"train"}
    shares = {"val": config.val_share, "test": config.test_share}
    wanted = {split: share for split, share in shares.items() if share and split not in present}
    speakers = {each.speaker for each in utterances if each.split == "train"} - {None}
    by_speaker = len(speakers) >= _MIN_SPEAKERS
    if wanted and not by_speaker:
        log.warning("There are too few known speakers to hold any out, so files are split instead.")

    def group(utterance: Utterance) -> str:
        name = f"{utterance.path} {utterance.offset}"
        return utterance.speaker or name if by_speaker else name

    groups = sorted({group(each) for each in utterances if each.split == "train"})
    order = generator(config.seed, RandomStream.HOLD_OUT).permutation(len(groups)).tolist()
    held: dict[str, str] = {}
    for split, share in wanted.items():
        count = min(max(1, round(len(groups) * share)), len(order) - 1)
        held |= {groups[index]: split for index in order[:count]}
        del order[:count]
    return [
        replace(each, split=held.get(group(each), "train")) if each.split == "train" else each
        for each in utterances
    ]


def _entry(utterance: Utterance, target: Path) -> dict[str, object]:
    path, folder = utterance.path.resolve(), target.resolve()
    # Relative where the audio lies inside the target, so that the folder can be moved whole.
    entry = {
        "audio_filepath": str(path.relative_to(folder) if path.is_relative_to(folder) else path),
        "text": utterance.text,
        "duration": round(utterance.duration or 0, 6),
        "offset": utterance.offset,
        "speaker": utterance.speaker,
    }
    return {key: value for key, value in entry.items() if value is not None}
