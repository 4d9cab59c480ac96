"""What the loader needs from a set of examples, and speech as one such set."""

from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from deepspeech_app.audio.decode import Samples, read_audio
from deepspeech_app.audio.examine import examine
from deepspeech_app.audio.formats import LOSSY_SUFFIXES
from deepspeech_app.errors import AudioError

Indices = NDArray[np.int64]
Seconds = NDArray[np.float64]

_KEEP_DECODED_SECONDS = 3600  # 230 MB at 16 kHz


class Dataset(Protocol):
    """Signals and their texts. Loader threads call it at the same time."""

    @property
    def durations(self) -> Seconds: ...

    def signal(self, index: int) -> Samples: ...

    def text(self, index: int) -> str: ...

    def where(self, index: int) -> str:
        """How a message names this example."""


@dataclass
class Utterances:
    """Manifest rows, kept by column so that a million of them stay small."""

    manifests: list[str]
    lines: Indices
    paths: list[str]
    texts: list[str]
    offsets: Seconds  # negative for a whole file
    durations: Seconds
    text_marks: Indices  # a checksum of each row's text and segment
    audio_marks: Indices  # and of its file's size and some of its bytes
    problems: dict[int, str] = field(default_factory=dict)  # why a row cannot be used
    notes: list[str] = field(default_factory=list)  # oddities that cost no row

    def __len__(self) -> int:
        return len(self.paths)

    def where(self, index: int) -> str:
        return f"{self.manifests[index]}:{self.lines[index]}"

    def read(self, index: int, rate: int) -> Samples:
        if self.offsets[index] < 0:
            return read_audio(self.paths[index], rate)
        return read_audio(self.paths[index], rate, self.offsets[index], self.durations[index])


class SpeechDataset:
    """Chosen rows of a manifest, at one sample rate."""

    def __init__(
        self, utterances: Utterances, rows: Indices, rate: int, may_keep: bool = True
    ) -> None:
        self.utterances, self.rows, self.rate = utterances, rows, rate
        self.durations = utterances.durations[rows]
        self._decoded: dict[int, Samples] = {}
        self._is_small = may_keep and self.durations.sum() <= _KEEP_DECODED_SECONDS

    def signal(self, index: int) -> Samples:
        if index in self._decoded:
            return self._decoded[index]
        row = self.rows[index]
        samples = self.utterances.read(row, self.rate)
        self._refuse_if_cut(row, len(samples) / self.rate)
        # Decoding Opus takes about as long as a small model takes to train on it.
        if self._is_small and self.utterances.paths[row].lower().endswith(LOSSY_SUFFIXES):
            self._decoded[index] = samples
        return samples

    def _refuse_if_cut(self, row: int, seconds: float) -> None:
        """Most formats read short without complaint. A wrong duration alone is no fault."""
        path = self.utterances.paths[row]
        if seconds < self.utterances.durations[row] - 0.1 and (problem := examine(path).problem):
            raise AudioError(f"{path} {problem}")

    def text(self, index: int) -> str:
        return self.utterances.texts[int(self.rows[index])]

    def where(self, index: int) -> str:
        return self.utterances.where(self.rows[index])
