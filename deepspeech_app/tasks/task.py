"""What training and inference need from a task."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

from deepspeech_app.audio.samples import Samples
from deepspeech_app.config.commands import TranscriptFormat
from deepspeech_app.config.data import DataConfig
from deepspeech_app.config.train import Monitor
from deepspeech_app.data.dataset import Dataset, Fingerprint, TrainingData
from deepspeech_app.data.heard import Heard
from deepspeech_app.data.manifests.own_columns import Cells
from deepspeech_app.errors import AudioError, UserError
from deepspeech_app.models.base import OutputFrames
from deepspeech_app.text.alphabet import Alphabet

Screen = Callable[[OutputFrames], TrainingData]  # leaves out the rows that a model cannot align


class Inherited(NamedTuple):
    """What the checkpoint that a launch starts from says about the data."""

    alphabet: Alphabet | None = None
    fingerprints: dict[str, Fingerprint] | None = None  # only when a run is resumed
    finetune: bool = False  # new labels may be added to the alphabet
    heard: Heard | None = None


@dataclass(frozen=True)
class Recording:
    """One input to transcribe."""

    name: str
    seconds: float
    read: Callable[[], Iterable[Samples]]  # in blocks, at the model's rate
    reference: str = ""  # by the model's text rules
    text: str = ""  # as the user wrote it
    line: int | None = None  # in its manifest
    offset: float | None = None  # in its file, if it is a segment
    channel: int | None = None
    speaker: str | None = None
    checksum: int | None = None  # of its audio, to tell whether earlier work on it still holds
    own_columns: Cells = field(default_factory=dict)


class Task(ABC):
    is_speech: bool  # audio in and words out, which the server and the HTML report need
    main_score: Monitor  # what `evaluate` returns to a sweeper
    score_format: str  # how `evaluate` prints the scores
    transcript_format: TranscriptFormat  # `transcribe`'s default

    @abstractmethod
    def read_data(self, config: DataConfig, seed: int, old: Inherited) -> tuple[Alphabet, Screen]:
        """In two stages, because the model needs the alphabet and screening needs the model."""

    @abstractmethod
    def score(self, pairs: Iterable[tuple[str, str]]) -> dict[str, float]:
        """Named scores over (reference, hypothesis) pairs."""

    @abstractmethod
    def find_files(self, folder: Path) -> list[Path]: ...

    @abstractmethod
    def recordings_in(self, path: str, rate: int) -> Iterator[Recording]: ...

    @abstractmethod
    def test_recordings(self, manifest: str, rate: int, alphabet: Alphabet) -> Iterator[Recording]:
        """The rows of a test set, with their references."""


def dataset_recordings(dataset: Dataset, alphabet: Alphabet) -> Iterator[Recording]:
    """An unreadable row is an error, because a score without it would mislead."""

    def read(index: int) -> list[Samples]:
        try:
            return [dataset.signal(index)]
        except AudioError as error:
            raise UserError(f"{dataset.where(index)}: {error}.") from error

    for index, seconds in enumerate(dataset.durations.tolist()):
        name, text = dataset.name(index), dataset.text(index)
        yield Recording(name, seconds, partial(read, index), alphabet.normalise(text), text)
