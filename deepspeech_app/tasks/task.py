"""What training and inference need from a task."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from deepspeech_app.audio.samples import Samples
from deepspeech_app.clip import Clip
from deepspeech_app.config.data import DataConfig
from deepspeech_app.config.inference import TranscriptFormat
from deepspeech_app.config.train import Monitor
from deepspeech_app.data.dataset import Fingerprint, TrainingData
from deepspeech_app.data.heard import Heard
from deepspeech_app.models.base import OutputFrames
from deepspeech_app.text.alphabet import Alphabet

Screen = Callable[[OutputFrames], TrainingData]  # leaves out the rows that a model cannot align


class Inherited(NamedTuple):
    """What the checkpoint that a launch starts from says about the data."""

    alphabet: Alphabet | None = None
    fingerprints: dict[str, Fingerprint] | None = None  # only when a run is resumed
    finetune: bool = False  # new labels may be added to the alphabet
    heard: Heard | None = None


class Task(ABC):
    """A kind of signal and of text: how they are read, and how a hypothesis is scored."""

    is_speech: bool  # audio in and words out, which the server and the HTML report need
    main_score: Monitor  # what `evaluate` returns to a sweeper
    score_format: str  # how `evaluate` prints the scores
    transcript_format: TranscriptFormat  # `transcribe`'s default

    @abstractmethod
    def read_data(self, config: DataConfig, seed: int, old: Inherited) -> tuple[Alphabet, Screen]:
        """Read a run's data. Gives its alphabet, and the function that finishes the work.

        There are two stages because the model needs the alphabet, and screening needs the model.
        """

    @abstractmethod
    def score(self, pairs: Iterable[tuple[str, str]]) -> dict[str, float]:
        """Named scores over (reference, hypothesis) pairs."""

    @abstractmethod
    def find_files(self, folder: Path) -> list[Path]:
        """The files in a folder that can be transcribed."""

    @abstractmethod
    def clips_in(self, path: str, rate: int) -> Iterator[Clip]:
        """What one file holds, with durations. Raises AudioError."""

    @abstractmethod
    def test_clips(self, manifest: str, rate: int, alphabet: Alphabet) -> list[Clip]:
        """Every row of a test set. One that cannot be used is an error."""

    @abstractmethod
    def read(self, clip: Clip, rate: int) -> Iterable[Samples]:
        """A clip's samples, in blocks of bounded size. Raises AudioError."""

    @abstractmethod
    def read_test_clip(self, clip: Clip, rate: int) -> Samples:
        """A clip's samples, exactly as validation would read them. Raises AudioError."""
