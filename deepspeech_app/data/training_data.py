"""From the data settings to checked training and validation sets."""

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
    validation: Dataset
    alphabet: Alphabet
    fingerprints: dict[str, Fingerprint]
    noises: list[Noise] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)  # one message for each row left out
    notes: list[str] = field(default_factory=list)
    sample_path: str | None = None  # something to try the model on


def load_training_data(
    config: TrainConfig, alphabet: Alphabet | None, stored: dict[str, Fingerprint] | None
) -> TrainingData:
    """`alphabet` is a checkpoint's, if it binds; `stored` are a resumed run's fingerprints."""
    data, rate = config.data, config.data.spect.sample_rate
    sets = {name: probe_manifests([path]) for name, path in _manifests(data).items()}
    train, val = sets["train"], sets.get("val", sets["train"])
    train_rows, val_rows = np.arange(len(train)), np.arange(len(val))
    if val is train:
        train_rows, val_rows = hold_out(len(train), data.held_out_share, config.training.seed)
    alphabet = _choose_alphabet(data.labels_path, alphabet, train)
    screening.screen_for_training(
        train, train_rows, alphabet, config.model, data.spect, data.augmentation.fastest_speed
    )
    screening.note_unknown_characters(val, val_rows, alphabet)
    noises = find_noises(data.augmentation.noise_dir)
    for found in sets.values():
        screening.refuse_if_too_many(found, data.max_bad_share)

    fingerprints = {name: take_fingerprint(found) for name, found in sets.items()}
    fingerprints["noise"] = torch.tensor([audio_mark(noise.path) for noise in noises])
    if stored is not None:
        _refuse_other_sources(stored, fingerprints)
        fingerprints = stored
    for name, found in sets.items():
        restore_rows(found, fingerprints[name], rate)

    validation = SpeechDataset(val, _usable(val, val_rows, "validation"), rate)
    return TrainingData(
        train=SpeechDataset(train, _usable(train, train_rows, "training"), rate),
        validation=validation,
        alphabet=alphabet,
        fingerprints=fingerprints,
        noises=noises,
        skipped=[line for found in sets.values() for line in screening.describe_problems(found)],
        notes=[note for found in sets.values() for note in found.notes],
        sample_path=val.paths[int(validation.rows[0])],
    )


def _manifests(data: DataConfig) -> dict[str, str]:
    if data.train_manifest is None:
        val = data.val_manifest or str(DEMO / "val.jsonl")
        return {"train": str(DEMO / "train.jsonl"), "val": val}
    return {"train": data.train_manifest} | (
        {"val": data.val_manifest} if data.val_manifest else {}
    )


def hold_out(rows: int, share: float, seed: int) -> tuple[Indices, Indices]:
    """The rows to train on, and those to validate on: at least one."""
    order = generator(seed, Stream.HOLD_OUT).permutation(rows)
    count = max(1, round(rows * share))
    return np.sort(order[count:]), np.sort(order[:count])


def _choose_alphabet(
    labels_path: str | None, bound: Alphabet | None, train: Utterances
) -> Alphabet:
    if labels_path is None:
        return bound or alphabet_of(train.texts)
    alphabet = read_labels(labels_path)
    if bound not in (None, alphabet):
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
