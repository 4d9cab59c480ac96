"""The clips of a manifest, stored by column."""

import sys
import zlib
from array import array
from collections.abc import Iterable
from typing import Any

import numpy as np

from deepspeech_app.clip import Clip, Member
from deepspeech_app.data.spans import ALL_CHANNELS, Indices, Mask, Seconds, Spans
from deepspeech_app.data.splitting import stated_side
from deepspeech_app.data.strings import Strings
from deepspeech_app.storage.digests import is_sampled

_UNSTATED = -1  # in a column of times
_LOOSE = (-1, 0, 0, 0)  # in the place of a member


class ClipTable:
    """Clips, stored by column so that a million of them fit in memory."""

    def __init__(self, clips: Iterable[Clip]) -> None:
        self.manifests: list[str] = []
        self.paths = Strings()
        self.texts = Strings()
        self.speakers: list[str] = []  # empty where unknown
        self.splits: list[str] = []
        self.shards: dict[str, int] = {}  # each one's number, by its address
        # Few tables have these, so they are stored only for the rows that do.
        self.channels: dict[int, int] = {}
        self.own_columns: dict[int, dict[str, Any]] = {}
        self.problems: dict[int, str] = {}

        # A list would spend 32 bytes on each number.
        lines = array("q")
        offsets = array("d")
        durations = array("d")
        checksums = array("q")
        digests = array("q")
        drafts = array("b")
        self._members = array("q")  # four numbers for each row, up to the last packed one
        for row, clip in enumerate(clips):
            self._add_objects(row, clip)
            lines.append(clip.line or 0)
            offsets.append(_UNSTATED if clip.offset is None else clip.offset)
            durations.append(_UNSTATED if clip.duration is None else clip.duration)
            checksums.append(text_checksum(clip))
            digests.append(clip.digest or 0)
            drafts.append(clip.is_draft)
            if clip.member:
                self._add_member(row, clip.member)

        self.lines: Indices = np.asarray(lines)
        self.offsets: Seconds = np.asarray(offsets)
        self.durations: Seconds = np.asarray(durations)
        self.text_checksums: Indices = np.asarray(checksums)
        self.audio_checksums: Indices = np.asarray(digests)  # 0 until a file has been read
        self.is_draft: Mask = np.asarray(drafts, bool)
        self.members = self._member_rows()  # [rows, 4]: the shard's number, start, size and CRC-32
        self.is_packed: Mask = self.members[:, 0] >= 0
        self._shard_addresses = list(self.shards)

        # What is found while the rows are read and checked.
        self.warnings: list[str] = []  # about rows that are still used
        self.unused_columns: list[str] = []
        self.is_trusted = False  # it is so large that its files were not decoded

    def _add_objects(self, row: int, clip: Clip) -> None:
        self.manifests.append(clip.manifest)
        self.paths.append(clip.path)
        self.texts.append(clip.text)
        self.speakers.append(sys.intern(clip.speaker or ""))
        self.splits.append(sys.intern(clip.split))
        if clip.channel is not None:
            self.channels[row] = clip.channel
        if clip.own_columns:
            self.own_columns[row] = clip.own_columns
        if clip.problem:
            self.problems[row] = clip.problem

    def _add_member(self, row: int, member: Member) -> None:
        self._pad_members(row)
        shard = self.shards.setdefault(member.shard, len(self.shards))
        self._members.extend((shard, member.start, member.size, member.crc32))

    def _pad_members(self, rows: int) -> None:
        while len(self._members) < rows * len(_LOOSE):
            self._members.extend(_LOOSE)

    def _member_rows(self) -> Indices:
        if not self.shards:
            return np.broadcast_to(_LOOSE, (len(self), len(_LOOSE)))  # it takes no memory
        self._pad_members(len(self))
        return np.asarray(self._members).reshape(len(self), len(_LOOSE))

    def __len__(self) -> int:
        return len(self.paths)

    def clip(self, row: int) -> Clip:
        """One row, with what has been found out about it."""
        offset = self.offsets.item(row)
        duration = self.durations.item(row)
        member = None
        if self.is_packed[row]:
            shard, start, size, crc32 = self.members[row].tolist()
            member = Member(self._shard_addresses[shard], start, size, crc32)
        return Clip(
            self.paths[row],
            offset=None if offset < 0 else offset,
            duration=None if duration < 0 else duration,
            channel=self.channels.get(row),
            digest=self.audio_checksums.item(row) or None,
            member=member,
            text=self.texts[row],
            speaker=self.speakers[row] or None,
            is_draft=self.is_draft.item(row),
            manifest=self.manifests[row],
            line=self.lines.item(row),
            split=self.splits[row],
            own_columns=self.own_columns.get(row),
            problem=self.problems.get(row),
        )

    def where(self, row: int) -> str:
        """A row's place, for messages."""
        return f"{self.manifests[row]}:{self.lines[row]}"

    def usable(self) -> Indices:
        """The rows that have no problem."""
        return np.delete(np.arange(len(self)), list(self.problems))

    def stated_sides(self) -> Indices:
        """Each row's side, as a `split` column gives it."""
        return np.fromiter(map(stated_side, self.splits), np.int64, len(self))

    def spans(self) -> Spans:
        """The speech that each row covers."""
        audio = self.audio_checksums
        if self.shards:  # an old pack has no digests, but has its clips' own CRC-32
            is_old = self.is_packed & is_sampled(audio)
            audio = np.where(is_old, self.members[:, 2] << 32 | self.members[:, 3], audio)
        channels = np.full(len(self), ALL_CHANNELS)
        channels[list(self.channels)] = list(self.channels.values())
        seconds = self.durations.round(9)  # as a checkpoint and a pack store them
        return Spans(audio, channels, self.offsets.clip(min=0), seconds, self.speakers)


def text_checksum(clip: Clip) -> int:
    """A checksum of what a row says: its text, segment and channel. Checkpoints store it."""
    said = " ".join(clip.text.split())
    # Channel 0 stays out, so that format version 1's runs on mono files keep their checksums.
    if clip.channel:
        said = f"channel {clip.channel} {said}"
    if clip.offset is not None:
        duration = clip.member.stated_duration if clip.member else clip.duration
        said = f"{clip.offset:.6f} {duration or 0:.6f} {said}"
    return zlib.crc32(said.encode())
