"""The speech task: from manifests to checked training and validation sets."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch

from deepspeech_app.audio.augment import find_noises
from deepspeech_app.config.data import DataConfig
from deepspeech_app.config.train import Monitor, TrainConfig
from deepspeech_app.ctc.scoring import score_text
from deepspeech_app.data import screening
from deepspeech_app.data.dataset import Indices, SpeechDataset, Utterances
from deepspeech_app.data.fingerprint import ADVICE, Fingerprint, restore_rows, take_fingerprint
from deepspeech_app.data.probe import Depth, audio_mark, probe_manifests
from deepspeech_app.data.training_data import TrainingData, hold_out
from deepspeech_app.errors import UserError
from deepspeech_app.text.alphabet import Alphabet
from deepspeech_app.text.building import adapt_alphabet, build_alphabet, read_labels, read_lexicon
from deepspeech_app.text.rules import is_unspaced

DEMO = Path(__file__).with_name("demo")
_FINETUNE = " The labels are the checkpoint's; training.finetune=true adapts them to new text."


def load_speech(
    config: TrainConfig, alphabet: Alphabet | None, stored: dict[str, Fingerprint] | None
) -> TrainingData:
    """`alphabet` is a checkpoint's; `stored` are the fingerprints of a run that resumes."""
    data, rate = config.data, config.data.spect.sample_rate
    depth = Depth.USUAL if stored is None else Depth.HEADERS
    probe = partial(probe_manifests, depth=depth, max_rows=data.max_clips)
    train = probe(data.train_manifests or [str(DEMO / "train.jsonl")])
    train_rows, validation = _split(train, data, config.training.seed, probe)
    may_change = config.training.finetune and stored is None
    is_borrowed = alphabet is not None and stored is None and not may_change
    alphabet = _choose_alphabet(data, alphabet, may_change, train.texts)
    screening.screen_for_training(
        train,
        train_rows,
        alphabet,
        config.model.time_stride,
        data.spect,
        data.augmentation.fastest_speed,
    )
    screening.note_duplicates(train)
    sources = {"train": train}
    for name, (found, rows) in validation.items():
        screening.note_unknown_labels(found, rows, alphabet)
        if found is not train:
            screening.note_overlap(found, train)
            sources[f"val {name}"] = found
    for found in sources.values():
        screening.refuse_if_too_many(found, data.max_bad_share, _FINETUNE * is_borrowed)
    noises = find_noises(data.augmentation.noise_dir)

    fingerprints = {name: take_fingerprint(found) for name, found in sources.items()}
    fingerprints["noise"] = torch.tensor([audio_mark(noise.path) for noise in noises])
    if stored is not None:
        _refuse_other_sources(stored, fingerprints)
        fingerprints = stored
    for name, found in sources.items():
        restore_rows(found, fingerprints[name])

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
        monitor=Monitor.cer if is_unspaced(train.texts[:: len(train) // 1000 + 1]) else Monitor.wer,
        score=score_text,
        noises=noises,
        remarks=_remarks(data),
        skipped=[line for found in sources.values() for line in screening.describe_problems(found)],
        notes=[note for found in sources.values() for note in found.notes],
        sample_path=first.utterances.paths[int(first.rows[0])],
    )


def _remarks(data: DataConfig) -> list[str]:
    if not data.train_manifests:
        return ["No data.train_manifest was given: this is the bundled, synthetic demo corpus."]
    if not data.val_manifests and not data.validate_on_train:
        return ["No data.val_manifest was given: part of the training set is held out."]
    return []


def _split(
    train: Utterances, data: DataConfig, seed: int, probe: Callable[[list[str]], Utterances]
) -> tuple[Indices, dict[str, tuple[Utterances, Indices]]]:
    """The rows to train on, and the source and rows of each validation set."""
    everything = np.arange(len(train))
    if data.validate_on_train:
        return everything, {"val": (train, everything)}
    if data.train_manifests and not data.val_manifests:
        kept, held = hold_out(len(train), data.held_out_share, seed)
        return kept, {"val": (train, held)}
    manifests = data.val_manifests or {"val": str(DEMO / "val.jsonl")}
    sets = {name: probe([path]) for name, path in manifests.items()}
    return everything, {name: (found, np.arange(len(found))) for name, found in sets.items()}


def _choose_alphabet(
    data: DataConfig, inherited: Alphabet | None, may_change: bool, texts: list[str]
) -> Alphabet:
    given = read_labels(data.labels_path, data.text) if data.labels_path else None
    if inherited is None:
        return given or build_alphabet(texts, data.text)
    if may_change:
        return given or adapt_alphabet(inherited, texts, data.text)
    other_labels = given and given.labels != inherited.labels
    if other_labels or (data.text.lexicon_path and read_lexicon(data.text) != inherited.lexicon):
        raise UserError(
            f"{data.labels_path or data.text.lexicon_path} holds other labels than the checkpoint. "
            "A new alphabet needs a new run, with training.finetune=true to keep the weights."
        )
    return inherited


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
