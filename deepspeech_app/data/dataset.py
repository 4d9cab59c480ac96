"""Datasets: the interface that the loader needs, speech as one, and a run's set of them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Protocol

import numpy as np
from torch import Tensor

from deepspeech_app.audio.augment import Noise
from deepspeech_app.audio.decode import read_twice_if_needed
from deepspeech_app.audio.inspection import inspect_audio
from deepspeech_app.audio.samples import Samples
from deepspeech_app.audio.source import LOSSY_SUFFIXES, AudioSource
from deepspeech_app.config.train import Monitor
from deepspeech_app.data.heard import Heard
from deepspeech_app.data.manifests.own_columns import Cells
from deepspeech_app.data.spans import ALL_CHANNELS, Indices, Mask, Seconds, Spans
from deepspeech_app.errors import AudioError, DamagedAudioError, UnavailableAudioError
from deepspeech_app.storage.digests import is_sampled
from deepspeech_app.storage.store import is_remote
from deepspeech_app.text.alphabet import Alphabet

Fingerprint = Tensor  # checksums of a dataset, which a checkpoint stores

_MAX_CACHED_SECONDS = 3600  # 230 MB at 16 kHz


class Dataset(Protocol):
    """Signals and their texts. Loader threads call it at the same time."""

    @property
    def durations(self) -> Seconds: ...

    @property
    def fetch(self) -> Callable[[int], None] | None:
        """For remote data: brings an example to this disk, ahead of `signal`."""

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
    paths: Sequence[str]
    texts: Sequence[str]
    offsets: Seconds  # negative for a whole file
    durations: Seconds
    text_checksums: Indices  # a checksum of each row's text and segment
    audio_checksums: Indices  # the digest of each row's audio file
    origins: Seconds  # like `offsets`, but for a packed row too: in the file that it was cut from
    speakers: list[str]  # empty where unknown
    stated_sides: Indices  # as a `split` column gives them
    is_draft: Mask
    problems: dict[int, str] = field(default_factory=dict)  # why a row cannot be used
    warnings: list[str] = field(default_factory=list)  # about rows that are still used
    shards: list[str] = field(default_factory=list)
    members: Indices | None = None  # [rows, 4]: a packed row's shard, start, size and CRC-32
    is_trusted: bool = False  # it is so large that its files were not decoded
    channels: dict[int, int] = field(default_factory=dict)  # of the rows that name one
    unused_columns: list[str] = field(default_factory=list)
    own_columns: list[Cells] = field(default_factory=list)  # only if they were asked for
    # Format versions 1 and 2 took a spreadsheet's escaping apostrophe for a part of the text.
    escaped_checksums: dict[int, int] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.paths)

    def where(self, index: int) -> str:
        return f"{self.manifests[index]}:{self.lines[index]}"

    def is_packed(self, index: int) -> bool:
        return self.members is not None and self.members[index, 0] >= 0

    def usable(self) -> Indices:
        return np.setdiff1d(np.arange(len(self)), list(self.problems))

    def spans(self) -> Spans:
        audio = self.audio_checksums
        if self.members is not None:  # an old pack has no digests, but has its clips' own CRC-32
            is_old = (self.members[:, 0] >= 0) & is_sampled(audio)
            audio = np.where(is_old, self.members[:, 2] << 32 | self.members[:, 3], audio)
        channels = np.full(len(self), ALL_CHANNELS)
        channels[list(self.channels)] = list(self.channels.values())
        seconds = self.durations.round(9)  # as a checkpoint and a pack store them
        return Spans(audio, channels, self.origins.clip(min=0), seconds, self.speakers)

    def source(self, index: int) -> AudioSource:
        if self.members is not None and self.is_packed(index):
            shard, start, size, crc32 = self.members[index].tolist()
            return AudioSource(self.shards[shard], byte_range=(start, size), checksum=crc32)
        path, checksum = self.paths[index], int(self.audio_checksums[index]) or None
        offset, channel = self.offsets[index], self.channels.get(index)
        if offset < 0:
            return AudioSource(path, channel=channel, checksum=checksum)
        return AudioSource(path, offset, self.durations[index], channel, checksum=checksum)


class SpeechDataset:
    """Chosen rows of a manifest, at one sample rate."""

    def __init__(
        self, utterances: UtteranceTable, rows: Indices, rate: int, may_cache: bool = True
    ) -> None:
        self.utterances, self.rows, self.rate = utterances, rows, rate
        self.durations = utterances.durations[rows]
        self._decoded: dict[int, Samples] = {}
        self._is_small = may_cache and self.durations.sum() <= _MAX_CACHED_SECONDS
        self.fetch = (
            self._fetch if any(map(is_remote, chain(utterances.shards, utterances.paths))) else None
        )

    def spans(self) -> Spans:
        return self.utterances.spans().take(self.rows)

    def _fetch(self, index: int) -> None:
        source = self.utterances.source(self.rows[index])
        if is_remote(source.address) and index not in self._decoded:
            source.open().close()

    def signal(self, index: int) -> Samples:
        if index in self._decoded:
            return self._decoded[index]
        row = self.rows[index]
        try:
            samples = self._read(row)
        except AudioError as error:
            if self.utterances.is_trusted or isinstance(error, DamagedAudioError):
                raise
            raise UnavailableAudioError(str(error)) from error  # it was readable when checked
        # Decoding Opus takes about as long as a small model takes to train on it.
        if self._is_small and self.utterances.paths[row].lower().endswith(LOSSY_SUFFIXES):
            self._decoded[index] = samples
        return samples

    def _read(self, row: int) -> Samples:
        """Most decoders do not report a read that ended early. A wrong duration is not an error."""
        table = self.utterances
        samples = read_twice_if_needed(source := table.source(row), self.rate)
        if len(samples) / self.rate < table.durations[row] - 0.002 and not source.byte_range:
            samples = read_twice_if_needed(source, self.rate)
            is_far_off = len(samples) / self.rate < table.durations[row] - 0.1
            if is_far_off and (problem := inspect_audio(source.address).problem):
                raise AudioError(f"{source.address} {problem}")
        return samples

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
    heard: Heard | None = None
    held_out: SpeechDataset | None = None  # the validation set, if the run split its own data
    mended: list[str] = field(default_factory=list)  # skipped rows that could be used now
