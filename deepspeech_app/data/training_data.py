"""From the data settings to checked training and validation sets."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch

from deepspeech_app.audio.augment import Noise, find_noises
from deepspeech_app.config.data import DataConfig
from deepspeech_app.config.train import TrainConfig
from deepspeech_app.data import screening
from deepspeech_app.data.dataset import Dataset, Indices, SpeechDataset, Utterances
from deepspeech_app.data.fingerprint import ADVICE, Fingerprint, restore_rows, take_fingerprint
from deepspeech_app.data.keys import Stream, generator
from deepspeech_app.data.probe import audio_mark, probe_manifests
from deepspeech_app.errors import UserError
from deepspeech_app.text.alphabet import Alphabet, alphabet_of, read_labels

DEMO = Path(__file__).with_name("demo")


@dataclass
class TrainingData:
    train: Dataset
    validation: Mapping[str, Dataset]
    alphabet: Alphabet
    fingerprints: dict[str, Fingerprint]
    noises: list[Noise] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)  # one message for each row left out
    notes: list[str] = field(default_factory=list)
    sample_path: str | None = None  # something to try the model on


def load_training_data(
    config: TrainConfig, alphabet: Alphabet | None, stored: dict[str, Fingerprint] | None
) -> TrainingData:
    """`alphabet` is a checkpoint's; `stored` are the fingerprints of a run that resumes."""
    data, rate = config.data, config.data.spect.sample_rate
    train = probe_manifests(data.train_manifests or [str(DEMO / "train.jsonl")], data.max_clips)
    train_rows, validation = _split(train, data, config.training.seed)
    may_change = config.training.finetune and stored is None
    alphabet = _choose_alphabet(data.labels_path, alphabet, may_change, train.texts)
    screening.screen_for_training(
        train, train_rows, alphabet, config.model, data.spect, data.augmentation.fastest_speed
    )
    sources = {"train": train}
    for name, (found, rows) in validation.items():
        screening.note_unknown_characters(found, rows, alphabet)
        if found is not train:
            sources[f"val {name}"] = found
    for found in sources.values():
        screening.refuse_if_too_many(found, data.max_bad_share)
    noises = find_noises(data.augmentation.noise_dir)

    fingerprints = {name: take_fingerprint(found) for name, found in sources.items()}
    fingerprints["noise"] = torch.tensor([audio_mark(noise.path) for noise in noises])
    if stored is not None:
        _refuse_other_sources(stored, fingerprints)
        fingerprints = stored
    for name, found in sources.items():
        restore_rows(found, fingerprints[name], rate)

    training_set = SpeechDataset(train, _usable(train, train_rows, "training"), rate)
    validation_sets = {
        name: SpeechDataset(found, _usable(found, rows, "validation"), rate)
        for name, (found, rows) in validation.items()
    }
    first = next(iter(validation_sets.values()))
    return TrainingData(
        train=training_set,
        validation=validation_sets,
        alphabet=alphabet,
        fingerprints=fingerprints,
        noises=noises,
        skipped=[line for found in sources.values() for line in screening.describe_problems(found)],
        notes=[note for found in sources.values() for note in found.notes],
        sample_path=first.utterances.paths[int(first.rows[0])],
    )


def _split(
    train: Utterances, data: DataConfig, seed: int
) -> tuple[Indices, dict[str, tuple[Utterances, Indices]]]:
    """The rows to train on, and the source and rows of each validation set."""
    everything = np.arange(len(train))
    if data.validate_on_train:
        return everything, {"val": (train, everything)}
    if data.train_manifests and not data.val_manifests:
        kept, held = hold_out(len(train), data.held_out_share, seed)
        return kept, {"val": (train, held)}
    manifests = data.val_manifests or {"val": str(DEMO / "val.jsonl")}
    sets = {name: probe_manifests([path], data.max_clips) for name, path in manifests.items()}
    return everything, {name: (found, np.arange(len(found))) for name, found in sets.items()}


def hold_out(rows: int, share: float, seed: int) -> tuple[Indices, Indices]:
    """The rows to train on, and those to validate on: at least one."""
    order = generator(seed, Stream.HOLD_OUT).permutation(rows)
    count = max(1, round(rows * share))
    return np.sort(order[count:]), np.sort(order[:count])


def _choose_alphabet(
    labels_path: str | None, inherited: Alphabet | None, may_change: bool, texts: list[str]
) -> Alphabet:
    if labels_path is None:
        if inherited is None:
            return alphabet_of(texts)
        return inherited.extended(texts) if may_change else inherited
    alphabet = read_labels(labels_path)
    if inherited not in (None, alphabet) and not may_change:
        raise UserError(
            f"data.labels_path: {labels_path} holds other labels than the checkpoint. "
            "A new alphabet needs a new run, with training.finetune=true to keep the weights."
        )
    return alphabet


def _refuse_other_sources(stored: dict[str, Fingerprint], now: dict[str, Fingerprint]) -> None:
    if stored.keys() != now.keys():
        raise UserError(f"data.val_manifest changed since the checkpoint. {ADVICE}")
    if stored["noise"].tolist() != now["noise"].tolist():
        raise UserError(f"data.augmentation.noise_dir changed since the checkpoint. {ADVICE}")


def _usable(found: Utterances, rows: Indices, purpose: str) -> Indices:
    usable = np.setdiff1d(rows, np.fromiter(found.problems, np.int64))
    if not len(usable):
        raise UserError(
            f"{found.manifests[0]} leaves no usable row for {purpose}. "
            "Add rows, or give a data.val_manifest."
        )
    return usable
