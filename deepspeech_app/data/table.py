"""The clips of a manifest, stored by column."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from deepspeech_app.audio.source import AudioSource
from deepspeech_app.data.manifests.own_columns import Cells
from deepspeech_app.data.spans import ALL_CHANNELS, Indices, Mask, Seconds, Spans
from deepspeech_app.storage.digests import is_sampled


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
