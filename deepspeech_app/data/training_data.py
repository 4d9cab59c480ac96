"""What a task hands to the loop: datasets, labels, and a way to score."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from deepspeech_app.audio.augment import Noise
from deepspeech_app.config.train import Monitor
from deepspeech_app.data.dataset import Dataset, Indices
from deepspeech_app.data.fingerprint import Fingerprint
from deepspeech_app.data.keys import Stream, generator
from deepspeech_app.text.alphabet import Alphabet

Scorer = Callable[[Iterable[tuple[str, str]]], dict[str, float]]  # of references and hypotheses


@dataclass
class TrainingData:
    train: Dataset
    validation: Mapping[str, Dataset]
    alphabet: Alphabet
    fingerprints: dict[str, Fingerprint]
    score: Scorer
    monitor: Monitor  # the score that suits this data
    sample_path: str  # something to try the model on
    noises: list[Noise] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)  # one message for each row left out
    notes: list[str] = field(default_factory=list)  # warnings
    remarks: list[str] = field(default_factory=list)  # on where the data came from


def hold_out(rows: int, share: float, seed: int) -> tuple[Indices, Indices]:
    """The rows to train on, and those to validate on: at least one."""
    order = generator(seed, Stream.HOLD_OUT).permutation(rows)
    count = max(1, round(rows * share))
    return np.sort(order[count:]), np.sort(order[:count])
