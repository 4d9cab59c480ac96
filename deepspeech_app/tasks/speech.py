"""Speech recognition: audio in, text out."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from deepspeech_app.audio.augment import Noise, find_noises
from deepspeech_app.audio.decode import audio_seconds, stream_audio
from deepspeech_app.audio.source import file_checksum, find_audio
from deepspeech_app.config.commands import TranscriptFormat
from deepspeech_app.config.data import DataConfig
from deepspeech_app.config.train import Monitor
from deepspeech_app.corpora import DEMO
from deepspeech_app.ctc.metrics import score_text
from deepspeech_app.data import screening, utterances
from deepspeech_app.data.dataset import Indices, SpeechDataset, TrainingData, UtteranceTable
from deepspeech_app.data.plan import hold_out
from deepspeech_app.data.utterances import DATA_CHANGED_ADVICE, AudioCheck, load_utterances
from deepspeech_app.errors import AudioError, DataOutageError, SettingError, UserError
from deepspeech_app.models.base import OutputFrames
from deepspeech_app.tasks.task import Inherited, Recording, Screen, Task, dataset_recordings
from deepspeech_app.text.alphabet import Alphabet, is_unspaced
from deepspeech_app.text.vocabulary import adapt_alphabet, build_alphabet, read_labels, read_lexicon

log = logging.getLogger(__name__)

Split = tuple[UtteranceTable, Indices]  # a table, and the rows of it to use

_FINETUNE = " The labels are the checkpoint's; training.finetune=true adapts them to new text."


class SpeechRecognition(Task):
    is_speech, main_score, transcript_format = True, Monitor.wer, TranscriptFormat.text
    score_format = (
        "WER {wer:.2f}% (95% interval {wer_interval[0]:.2f} to {wer_interval[1]:.2f}), "
        "CER {cer:.2f}%\n{substitutions} substitutions, {deletions} deletions and "
        "{insertions} insertions in {words} words of {utterances} utterances"
    )

    def read_data(self, config: DataConfig, seed: int, old: Inherited) -> tuple[Alphabet, Screen]:
        train, validation = _read_splits(config, seed, old)
        alphabet = _choose_alphabet(config, old, train[0].texts)
        return alphabet, partial(_screen, config, old, alphabet, train, validation)

    def score(self, pairs: Iterable[tuple[str, str]]) -> dict[str, float]:
        return score_text(pairs)

    def find_files(self, folder: Path) -> list[Path]:
        return find_audio(folder)

    def recordings_in(self, path: str, rate: int) -> Iterator[Recording]:
        read = partial(stream_audio, path, rate)
        yield Recording(path, audio_seconds(path), read, checksum=file_checksum(path))

    def test_recordings(self, manifest: str, rate: int, alphabet: Alphabet) -> Iterator[Recording]:
        table = load_utterances([manifest], AudioCheck.HEADERS, with_origins=True)
        if table.problems:
            problems = screening.first_few(screening.describe_problems(table))
            raise UserError(f"{problems}\nFix these rows: a score without them would mislead.")
        rows = np.arange(len(table))
        screening.warn_of_unknown_labels(table, rows, alphabet)
        if table.warnings:
            log.warning("%s", screening.first_few(table.warnings))
        dataset = SpeechDataset(table, rows, rate, may_cache=False)
        for row, recording in enumerate(dataset_recordings(dataset, alphabet)):
            (offset, speaker), channel = table.origins[row], table.channels.get(row)
            line = int(table.lines[row])
            yield replace(recording, line=line, offset=offset, channel=channel, speaker=speaker)


def _read_splits(config: DataConfig, seed: int, old: Inherited) -> tuple[Split, dict[str, Split]]:
    """The training split, and each validation split by name."""
    check = AudioCheck.USUAL if old.fingerprints is None else AudioCheck.HEADERS

    def read(name: str, manifests: list[str]) -> Split:
        stored = (old.fingerprints or {}).get(name)
        table = load_utterances(manifests, check, config.max_clips, stored)
        if old.fingerprints is None:
            utterances.check_no_outage(table)
            utterances.check_shards(table)
        return table, np.arange(len(table))

    table, _ = train = read("train", config.train_manifests or [str(DEMO / "train.jsonl")])
    if config.validate_on_train:
        return train, {"val": train}
    if config.train_manifests and not config.val_manifests:
        kept, held = hold_out(len(table), config.held_out_share, seed)
        return (table, kept), {"val": (table, held)}
    manifests = config.val_manifests or {"val": str(DEMO / "val.jsonl")}
    return train, {name: read(f"val {name}", [path]) for name, path in manifests.items()}


def _choose_alphabet(config: DataConfig, old: Inherited, texts: Sequence[str]) -> Alphabet:
    given = read_labels(config.labels_path, config.text) if config.labels_path else None
    if old.alphabet is None:
        return given or build_alphabet(texts, config.text)
    if old.finetune:
        return given or adapt_alphabet(old.alphabet, texts, config.text)
    lexicon, other_labels = config.text.lexicon_path, given and given.labels != old.alphabet.labels
    if other_labels or (lexicon and not _has_same_lexicon(config, old.alphabet)):
        raise UserError(
            f"{config.labels_path or lexicon} holds other labels than the checkpoint. "
            "A new alphabet needs a new run, with training.finetune=true to keep the weights."
        )
    return old.alphabet


def _has_same_lexicon(config: DataConfig, old: Alphabet) -> bool:
    listed = read_lexicon(config.text).items()
    return listed <= old.lexicon.items() if config.text.g2p else listed == old.lexicon.items()


def _screen(
    config: DataConfig,
    old: Inherited,
    alphabet: Alphabet,
    training: Split,
    validation: dict[str, Split],
    output_frames: OutputFrames,
) -> TrainingData:
    train, rate = training[0], config.spect.sample_rate
    fastest_rate = rate, config.augmentation.fastest_speed
    screening.screen_for_training(*training, alphabet, output_frames, *fastest_rate)
    screening.warn_of_duplicates(train)
    tables = {"train": train}
    for name, (table, rows) in validation.items():
        screening.warn_of_unknown_labels(table, rows, alphabet)
        if table is not train:
            screening.warn_of_overlap(table, train)
            tables[f"val {name}"] = table
    has_old_labels = alphabet is old.alphabet and not (old.fingerprints or old.finetune)
    if old.fingerprints is None or config.skip_unreadable:
        for table in tables.values():
            screening.check_bad_share(table, config.max_bad_share, _FINETUNE * has_old_labels)
    noises = _find_noises(
        config.augmentation.noise_dir, len((old.fingerprints or {}).get("noise", ()))
    )

    current = {name: utterances.take_fingerprint(table) for name, table in tables.items()}
    current["noise"] = torch.tensor([noise.checksum for noise in noises])
    fingerprints = old.fingerprints or current
    if fingerprints.keys() != current.keys():
        raise UserError(f"data.val_manifest changed since the checkpoint. {DATA_CHANGED_ADVICE}")
    if fingerprints["noise"].tolist() != current["noise"].tolist():
        key = "data.augmentation.noise_dir"
        raise UserError(f"{key} changed since the checkpoint. {DATA_CHANGED_ADVICE}")
    for name, table in tables.items():
        utterances.restore_rows(table, fingerprints[name], config.skip_unreadable)

    training_set = _dataset(*training, rate, "training")
    sets = {name: _dataset(*split, rate, "validation") for name, split in validation.items()}
    return TrainingData(
        train=training_set,
        validation=sets,
        alphabet=alphabet,
        fingerprints=fingerprints,
        monitor=Monitor.cer if is_unspaced(train.texts[:: len(train) // 1000 + 1]) else Monitor.wer,
        example_path=next(iter(sets.values())).name(0),
        skipped=[line for table in tables.values() for line in screening.describe_problems(table)],
        notices=_notices(config),
        warnings=[line for table in tables.values() for line in table.warnings],
        noises=noises,
    )


def _find_noises(folder: str | None, expected: int) -> list[Noise]:
    try:
        noises = find_noises(folder)
    except (AudioError, SettingError) as error:
        raise DataOutageError(str(error)) if expected else error from None
    if folder and len(noises) < expected:
        raise DataOutageError(f"{folder} holds {len(noises)} of this run's {expected} noises.")
    return noises


def _dataset(table: UtteranceTable, rows: Indices, rate: int, purpose: str) -> SpeechDataset:
    usable = rows[~np.isin(rows, list(table.problems))]
    if not len(usable):
        raise UserError(
            f"{table.manifests[0]} leaves no usable row for {purpose}. "
            "Add rows, or give a data.val_manifest."
        )
    return SpeechDataset(table, usable, rate)


def _notices(config: DataConfig) -> list[str]:
    if not config.train_manifests:
        return ["No data.train_manifest was given, so the synthetic demo corpus is used."]
    if not config.val_manifests and not config.validate_on_train:
        return ["No data.val_manifest was given, so part of the training set is held out."]
    return []
