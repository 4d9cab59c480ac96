"""The one record of a piece of audio, from the readers to the loader and out again."""

from typing import Any, NamedTuple


def is_annotation_file(manifest: str | None) -> bool:
    """Whether a manifest is an ELAN or Praat file, of which a copy with more tiers is written."""
    return (manifest or "").lower().endswith((".eaf", ".textgrid"))


class Member(NamedTuple):
    """Where `pack` put a clip's audio."""

    shard: str
    start: int  # in bytes
    size: int
    crc32: int
    stated_duration: float | None = None  # of a segment, as the manifest that was packed gave it


class Part(NamedTuple):
    """One of the many signals in a nanopore file."""

    name: str
    place: tuple[int, ...]  # an array's row, or a POD5 file's batch and row


class Clip(NamedTuple):
    """A file or a stretch of one, and what is known about it.

    It is a tuple because a manifest may make a million. `ClipTable` holds those by column.
    """

    # Its audio.
    path: str  # local, or an address in a bucket
    offset: float | None = None  # in seconds; with one, the clip is a stretch of its file
    duration: float | None = None
    channel: int | None = None  # counted from 0; None mixes all channels down
    digest: int | None = None  # of the whole file, once that is known
    member: Member | None = None  # if so, the audio is read from there, and is already cut
    part: Part | None = None

    # What is said, and by whom.
    text: str = ""  # as it was written
    speaker: str | None = None
    is_draft: bool = False  # a model wrote the text

    # Where it is listed.
    manifest: str = ""
    line: int | None = None
    split: str = ""  # as the corpus or a `split` column names it
    own_columns: dict[str, Any] | None = None  # the user's other cells
    problem: str | None = None  # why it cannot be used
    column_names: dict[str, tuple[str, float]] | None = None  # the manifest's `Columns`

    @property
    def name(self) -> str:
        """What its audio is called in outputs."""
        return self.part.name if self.part else self.path

    @property
    def where(self) -> str:
        """Its place, for messages."""
        if self.line is None:
            return self.name
        # In an annotation file, `line` only counts the segments.
        if self.offset is not None and is_annotation_file(self.manifest):
            return f"{self.manifest}, the segment at {self.offset:.2f} s"
        return f"{self.manifest}:{self.line}"

    @property
    def seconds(self) -> float:
        """Its duration, or 0 while that is unknown."""
        return self.duration or 0.0

    @property
    def address(self) -> str:
        """The file that its audio is read from."""
        return self.member.shard if self.member else self.path

    def with_address(self, address: str) -> "Clip":
        """The same clip, with another name for that file."""
        if self.member:
            return self._replace(member=self.member._replace(shard=address))
        return self._replace(path=address)

    @property
    def cut(self) -> tuple[float, float | None]:
        """The offset and duration that a decoder must cut out. None reads to the end."""
        if self.member or self.offset is None:
            return 0.0, None
        return self.offset, self.duration
