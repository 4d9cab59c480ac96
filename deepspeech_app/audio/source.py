"""Where audio is stored: the source of one clip, and the audio files in a folder."""

import io
import os
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from deepspeech_app.errors import AudioError
from deepspeech_app.storage.store import is_remote, open_store

LOSSY_SUFFIXES = (".mp3", ".ogg", ".oga", ".opus", ".m4a", ".mp4", ".webm")
SUFFIXES = (".wav", ".flac", ".sph", ".aif", ".aiff", *LOSSY_SUFFIXES)


@dataclass(frozen=True)
class AudioSource:
    address: str  # a local path, or a file in a bucket
    offset: float = 0.0  # in seconds
    seconds: float | None = None  # None reads to the end
    channel: int | None = None  # counted from 0; None mixes all channels down
    byte_range: tuple[int, int] | None = None  # the start and size of an audio file in a shard

    @property
    def is_local_file(self) -> bool:
        return not (self.byte_range or is_remote(self.address))

    def open(self) -> IO[bytes]:
        """The whole audio file, still encoded."""
        if self.is_local_file:
            return open(self.address, "rb")
        folder, name = os.path.split(self.address)
        if not self.byte_range:
            return open_store(folder).get(name)
        data = open_store(folder).get_range(name, *self.byte_range)
        if len(data) < self.byte_range[1]:
            raise AudioError(f"{self.address} ends before byte {sum(self.byte_range)}")
        return io.BytesIO(data)


def find_audio(folder: Path) -> list[Path]:
    """The audio files in a folder and its subfolders, sorted."""
    paths = (path for path in folder.rglob("*") if path.suffix.lower() in SUFFIXES)
    return sorted(path for path in paths if not path.name.startswith(".") and path.is_file())
