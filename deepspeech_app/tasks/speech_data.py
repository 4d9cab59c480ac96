"""A speech run's data: reading its manifests, screening and splitting them, or restoring that."""

from collections.abc import Sequence

import numpy as np
import torch

from deepspeech_app.audio.noises import NoiseFile, find_noises
from deepspeech_app.audio.source import is_unchanged
from deepspeech_app.config.data import DataConfig
from deepspeech_app.config.train import Monitor
from deepspeech_app.data import DEMO, screening
from deepspeech_app.data.clips import AudioCheck, check_no_outage, check_shards, load_clips
from deepspeech_app.data.dataset import Fingerprint, TrainingData
from deepspeech_app.data.fingerprints import (
    DATA_CHANGED_ADVICE,
    restore_rows,
    take_fingerprint,
    upgraded,
)
from deepspeech_app.data.heard import Heard, describe_drafts, describe_overlap, describe_voices
from deepspeech_app.data.sides import choose_sides, describe_unused
from deepspeech_app.data.spans import Indices
from deepspeech_app.data.speech import SpeechDataset
from deepspeech_app.data.splitting import Side
from deepspeech_app.data.table import ClipTable
from deepspeech_app.errors import AudioError, DataOutageError, SettingError, UserError
from deepspeech_app.models.base import OutputFrames
from deepspeech_app.tasks.task import Inherited
from deepspeech_app.text.alphabet import Alphabet, is_unspaced
from deepspeech_app.text.vocabulary import adapt_alphabet, build_alphabet, read_labels, read_lexicon

Tables = dict[str, ClipTable]  # "train", and "val NAME" for each validation manifest

_FINETUNE = " The labels are the checkpoint's; training.finetune=true adapts them to new text."


def read_tables(config: DataConfig, old: Inherited) -> Tables:
    """Read the manifests. A resumed run checks only the headers of its audio."""
    manifests = {"train": config.train_manifests or [str(DEMO / "train.jsonl")]}
    if not (config.validate_on_train or _holds_out(config)):
        named = config.val_manifests or {"val": str(DEMO / "val.jsonl")}
        manifests |= {f"val {name}": [path] for name, path in named.items()}
    check = AudioCheck.USUAL if old.fingerprints is None else AudioCheck.HEADERS
    tables = {}
    for name, paths in manifests.items():
        stored = (old.fingerprints or {}).get(name)
        tables[name] = load_clips(paths, check, config.max_clips, stored)
        if old.fingerprints is None:
            check_no_outage(tables[name])
            check_shards(tables[name])
    return tables


def _holds_out(config: DataConfig) -> bool:
    return bool(config.train_manifests) and not (config.val_manifests or config.validate_on_train)


def choose_alphabet(config: DataConfig, old: Inherited, texts: Sequence[str]) -> Alphabet:
    """The run's labels: those given, the checkpoint's, or those that the training texts need."""
    given = read_labels(config.labels_path, config.text) if config.labels_path else None
    if old.alphabet is None:
        return given or build_alphabet(texts, config.text)
    if old.finetune:
        return given or adapt_alphabet(old.alphabet, texts, config.text)
    lexicon = config.text.lexicon_path
    has_other_labels = given is not None and given.labels != old.alphabet.labels
    if has_other_labels or (lexicon and not _has_same_lexicon(config, old.alphabet)):
        raise UserError(
            f"{config.labels_path or lexicon} holds other labels than the checkpoint. "
            "A new alphabet needs a new run, with training.finetune=true to keep the weights."
        )
    return old.alphabet


def _has_same_lexicon(config: DataConfig, old: Alphabet) -> bool:
    listed = read_lexicon(config.text).items()
    return listed <= old.lexicon.items() if config.text.g2p else listed == old.lexicon.items()


def training_data(
    config: DataConfig,
    seed: int,
    old: Inherited,
    alphabet: Alphabet,
    tables: Tables,
    output_frames: OutputFrames,
) -> TrainingData:
    """Split and screen the tables, or restore what a stored run made of them."""
    table = tables["train"]
    rate = config.spect.sample_rate
    sides = _sides(config, seed, old, table)
    _screen(config, old, alphabet, tables, sides, output_frames)
    noises = _find_noises(config.augmentation.noise_dir, old)
    fingerprints = _fingerprints(tables, noises, old.fingerprints)
    mended = []
    for name, each in tables.items():
        mended += restore_rows(each, fingerprints[name], config.skip_unreadable)

    train = _dataset(table, np.flatnonzero(sides == Side.TRAIN), rate, "training")
    screening.warn_of_duplicates(table, train.rows)
    validation = _validation_sets(config, tables, sides, train)
    is_cer = is_unspaced(table.texts[:: len(table) // 1000 + 1])
    return TrainingData(
        train=train,
        validation=validation,
        alphabet=alphabet,
        fingerprints=fingerprints | {"sides": torch.tensor(sides, dtype=torch.int8)},
        monitor=Monitor.cer if is_cer else Monitor.wer,
        example_path=next(iter(validation.values())).clip(0).path,
        skipped=[line for each in tables.values() for line in screening.describe_problems(each)],
        notices=describe_unused(sides) + _notices(config, train, validation),
        warnings=[line for each in tables.values() for line in each.warnings],
        noises=noises,
        heard=_heard(table, sides, old.heard).to_plain(),
        held_out=validation["val"] if _holds_out(config) else None,
        mended=mended,
    )


def _sides(config: DataConfig, seed: int, old: Inherited, table: ClipTable) -> Indices:
    """A stored run keeps its own. If its rows have changed, `restore_rows` says how."""
    if old.fingerprints and len(old.fingerprints["sides"]) == len(table):
        return old.fingerprints["sides"].long().numpy()
    share = config.held_out_share if _holds_out(config) else None
    return choose_sides(table, share, seed, old.heard)


def _screen(
    config: DataConfig,
    old: Inherited,
    alphabet: Alphabet,
    tables: Tables,
    sides: Indices,
    output_frames: OutputFrames,
) -> None:
    """Note the rows that cannot be trained on, and stop if there are too many."""
    rows = np.flatnonzero(sides == Side.TRAIN)
    rate = config.spect.sample_rate
    speed = config.augmentation.fastest_speed
    screening.screen_for_training(tables["train"], rows, alphabet, output_frames, rate, speed)
    for name, table in tables.items():
        rows = np.flatnonzero(sides == Side.VAL) if name == "train" else np.arange(len(table))
        screening.warn_of_unknown_labels(table, rows, alphabet)
    has_old_labels = alphabet is old.alphabet and not (old.fingerprints or old.finetune)
    if old.fingerprints is None or config.skip_unreadable:
        for table in tables.values():
            advice = _FINETUNE if has_old_labels else ""
            screening.check_bad_share(table, config.max_bad_share, advice)


def _fingerprints(
    tables: Tables, noises: list[NoiseFile], stored: dict[str, Fingerprint] | None
) -> dict[str, Fingerprint]:
    """Those of a new run, or a resumed run's own."""
    of_noises = {"noise": torch.tensor([noise.checksum for noise in noises])}
    if stored is None:
        return {name: take_fingerprint(table) for name, table in tables.items()} | of_noises
    if stored.keys() != {*tables, "noise", "sides"}:
        raise UserError(f"data.val_manifest changed since the checkpoint. {DATA_CHANGED_ADVICE}")
    checksums = stored["noise"].tolist()
    if len(noises) != len(checksums) or not all(
        noise.checksum == checksum or is_unchanged(noise.path, checksum)
        for noise, checksum in zip(noises, checksums, strict=True)
    ):
        key = "data.augmentation.noise_dir"
        raise UserError(f"{key} changed since the checkpoint. {DATA_CHANGED_ADVICE}")
    return {name: upgraded(stored[name], table) for name, table in tables.items()} | of_noises


def _find_noises(folder: str | None, old: Inherited) -> list[NoiseFile]:
    """The noise files. If a resumed run misses some, that is an outage, which may pass."""
    expected = len((old.fingerprints or {}).get("noise", ()))
    try:
        noises = find_noises(folder)
    except (AudioError, SettingError) as error:
        if expected:
            raise DataOutageError(str(error)) from None
        raise
    if folder and len(noises) < expected:
        raise DataOutageError(f"{folder} holds {len(noises)} of this run's {expected} noises.")
    return noises


def _validation_sets(
    config: DataConfig, tables: Tables, sides: Indices, train: SpeechDataset
) -> dict[str, SpeechDataset]:
    if config.validate_on_train:
        return {"val": _dataset(train.table, train.rows, train.rate, "validation")}
    if _holds_out(config):
        rows = np.flatnonzero(sides == Side.VAL)
        return {"val": _dataset(train.table, rows, train.rate, "validation")}
    sets = {}
    for name, table in tables.items():
        if table is not train.table:
            screening.warn_of_overlap(table, train.table, train.rows)
            rows = np.arange(len(table))
            sets[name.removeprefix("val ")] = _dataset(table, rows, train.rate, "validation")
    return sets


def _dataset(table: ClipTable, rows: Indices, rate: int, purpose: str) -> SpeechDataset:
    usable = rows[~np.isin(rows, list(table.problems))]
    if not len(usable):
        raise UserError(
            f"{table.manifests[0]} leaves no usable row for {purpose}. "
            "Add rows, or give a data.val_manifest."
        )
    return SpeechDataset(table, usable, rate)


def _heard(table: ClipTable, sides: Indices, earlier: Heard | None) -> Heard:
    rows = table.usable()
    rows = rows[np.isin(sides[rows], (Side.TRAIN, Side.VAL))]
    heard = Heard(table.spans().take(rows), table.text_checksums[rows], sides[rows])
    return heard.joined(earlier) if earlier else heard


def _notices(
    config: DataConfig, train: SpeechDataset, validation: dict[str, SpeechDataset]
) -> list[str]:
    if not config.train_manifests:
        return ["No data.train_manifest was given, so the synthetic demo corpus is used."]
    if config.validate_on_train:
        return []
    lines = []
    trained = train.spans()
    if _holds_out(config) and Side.VAL not in train.table.stated_sides():
        lines.append("No data.val_manifest was given, so part of the training set is held out.")
        if not trained.voices():
            lines.append("With a speaker column, it could be scored on voices that it never heard.")
    for name, dataset in validation.items():
        what = "validation" if len(validation) == 1 else f'"{name}" validation'
        held = dataset.spans()
        lines += describe_overlap(held, trained, what) + describe_voices(held, what)
        lines += describe_drafts(dataset.table.is_draft[dataset.rows], what)
    return lines
