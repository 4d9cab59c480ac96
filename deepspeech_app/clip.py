"""The one record of a piece of audio, from the readers to the loader and out again."""

from typing import Any, NamedTuple


class Member(NamedTuple):
    """Where `pack` put a clip's audio."""

    shard: str
    start: int  # in bytes
    size: int
    crc32: int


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

    # What is said, and by whom.
    text: str = ""  # as it was written
    speaker: str | None = None
    is_draft: bool = False  # a model wrote the text

    # Where it is listed.
    manifest: str = ""
    line: int | None = None
    split: str = ""  # as the corpus or a `split` column names it
    own_columns: dict[str, Any] | None = None  # the user's other cells

    @property
    def where(self) -> str:
        """Its place, for messages."""
        if self.line is None:
            return self.path
        return f"{self.manifest}:{self.line}"
