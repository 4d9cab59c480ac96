"""Datasets: the interface that the loader needs, speech as one, and a run's set of them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from deepspeech_app.audio.augment import Noise
from deepspeech_app.audio.decode import read_audio
from deepspeech_app.audio.inspection import inspect_audio
from deepspeech_app.audio.samples import Samples
from deepspeech_app.audio.source import LOSSY_SUFFIXES, AudioSource
from deepspeech_app.config.train import Monitor
from deepspeech_app.errors import AudioError
from deepspeech_app.text.alphabet import Alphabet

Indices = NDArray[np.int64]
Seconds = NDArray[np.float64]
Fingerprint = Tensor  # checksums of a dataset, which a checkpoint stores

_MAX_CACHED_SECONDS = 3600  # 230 MB at 16 kHz


class Dataset(Protocol):
    """Signals and their texts. Loader threads call it at the same time."""

    @property
    def durations(self) -> Seconds: ...

    def signal(self, index: int) -> Samples: ...

    def text(self, index: int) -> str: ...

    def where(self, index: int) -> str:
        """The manifest line or array row, for messages."""

    def name(self, index: int) -> str:
        """The example's name in results."""


@dataclass
class UtteranceTable:
    """Manifest rows, stored by column so that a million of them fit in memory."""

    manifests: list[str]
    lines: Indices
    paths: list[str]
    texts: list[str]
    offsets: Seconds  # negative for a whole file
    durations: Seconds
    text_checksums: Indices  # a checksum of each row's text and segment
    audio_checksums: Indices  # a checksum of each row's audio file
    problems: dict[int, str] = field(default_factory=dict)  # why a row cannot be used
    warnings: list[str] = field(default_factory=list)  # about rows that are still used

    def __len__(self) -> int:
        return len(self.paths)

    def where(self, index: int) -> str:
        return f"{self.manifests[index]}:{self.lines[index]}"

    def source(self, index: int) -> AudioSource:
        if self.offsets[index] < 0:
            return AudioSource(self.paths[index])
        return AudioSource(self.paths[index], self.offsets[index], self.durations[index])


class SpeechDataset:
    """Chosen rows of a manifest, at one sample rate."""

    def __init__(
        self, utterances: UtteranceTable, rows: Indices, rate: int, may_cache: bool = True
    ) -> None:
        self.utterances, self.rows, self.rate = utterances, rows, rate
        self.durations = utterances.durations[rows]
        self._decoded: dict[int, Samples] = {}
        self._is_small = may_cache and self.durations.sum() <= _MAX_CACHED_SECONDS

    def signal(self, index: int) -> Samples:
        if index in self._decoded:
            return self._decoded[index]
        row = self.rows[index]
        samples = read_audio(self.utterances.source(row), self.rate)
        self._check_not_truncated(row, len(samples) / self.rate)
        # Decoding Opus takes about as long as a small model takes to train on it.
        if self._is_small and self.utterances.paths[row].lower().endswith(LOSSY_SUFFIXES):
            self._decoded[index] = samples
        return samples

    def _check_not_truncated(self, row: int, seconds: float) -> None:
        """Most decoders do not report a truncated file. A wrong duration alone is not an error."""
        path = self.utterances.paths[row]
        if seconds < self.utterances.durations[row] - 0.1 and (
            problem := inspect_audio(path).problem
        ):
            raise AudioError(f"{path} {problem}")

    def text(self, index: int) -> str:
        return self.utterances.texts[int(self.rows[index])]

    def where(self, index: int) -> str:
        return self.utterances.where(self.rows[index])

    def name(self, index: int) -> str:
        return self.utterances.paths[int(self.rows[index])]


@dataclass
class TrainingData:
    train: Dataset
    validation: Mapping[str, Dataset]
    alphabet: Alphabet
    fingerprints: dict[str, Fingerprint]
    monitor: Monitor  # the score that suits this data
    example_path: str  # a file to try the model on
    skipped: list[str]  # one message for each row that was left out
    notices: list[str]  # about where the data came from
    warnings: list[str] = field(default_factory=list)
    noises: list[Noise] = field(default_factory=list)
