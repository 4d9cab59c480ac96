"""What the loader needs from a dataset, and a run's set of them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from deepspeech_app.audio.augment import Noise
from deepspeech_app.audio.samples import Samples
from deepspeech_app.clip import Clip
from deepspeech_app.config.train import Monitor
from deepspeech_app.text.alphabet import Alphabet

Fingerprint = Tensor  # checksums of a dataset, which a checkpoint stores


class Dataset(Protocol):
    """Clips and their signals, by number. Loader threads call it at the same time."""

    @property
    def durations(self) -> NDArray[np.float64]:
        """Each clip's length in seconds."""

    @property
    def fetch(self) -> Callable[[int], None] | None:
        """For remote data: brings a clip to this disk, ahead of `signal`."""

    def content_keys(self) -> NDArray[np.int64]:
        """A seed for each clip that depends on its audio alone."""

    def clip(self, index: int) -> Clip:
        """All that is known of a clip without reading its audio."""

    def signal(self, index: int) -> Samples:
        """A clip's samples, at the model's rate. Raises AudioError or StoreError."""


@dataclass
class TrainingData:
    """A run's datasets, and what was found while reading them."""

    train: Dataset
    validation: Mapping[str, Dataset]
    alphabet: Alphabet
    fingerprints: dict[str, Fingerprint]
    monitor: Monitor  # the score that suits this data
    example_path: str  # a file to try the model on
    skipped: list[str]  # one message for each row that was left out
    notices: list[str]  # about where the data came from
    warnings: list[str] = field(default_factory=list)
    noises: Sequence[Noise] = ()
    heard: dict[str, Any] | None = None  # `Heard`, as a checkpoint stores it
    held_out: Dataset | None = None  # the validation set, if the run split its own data
    mended: list[str] = field(default_factory=list)  # skipped rows that could be used now
