"""Where audio is stored: the source of one clip, and the audio files in a folder."""

import io
import os
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from deepspeech_app.errors import DamagedAudioError, DamagedFileError, UnavailableAudioError
from deepspeech_app.storage import files
from deepspeech_app.storage.store import is_remote, open_store
from deepspeech_app.storage.transfer import verified_download

LOSSY_SUFFIXES = (".mp3", ".ogg", ".oga", ".opus", ".m4a", ".mp4", ".webm")
SUFFIXES = (".wav", ".flac", ".sph", ".aif", ".aiff", *LOSSY_SUFFIXES)


@dataclass(frozen=True)
class AudioSource:
    address: str  # a local path, or a file in a bucket
    offset: float = 0.0  # in seconds
    seconds: float | None = None  # None reads to the end
    channel: int | None = None  # counted from 0; None mixes all channels down
    byte_range: tuple[int, int] | None = None  # the start and size of an audio file in a shard
    checksum: int | None = None  # a byte range's CRC-32, or a file's quick checksum or size

    @property
    def is_local_file(self) -> bool:
        return not (self.byte_range or is_remote(self.address))

    def open(self) -> IO[bytes]:
        """The whole audio file, still encoded."""
        if self.byte_range:
            return self._open_member(*self.byte_range)
        if self.is_local_file:
            file: IO[bytes] = open(self.address, "rb")  # noqa: SIM115 (the caller closes it)
        else:
            try:
                file = files.open_cached(self.address, self.checksum)
            except DamagedFileError as error:
                raise DamagedAudioError(str(error).rstrip(".")) from error
        if self.checksum is None or self._is_unchanged(file):
            return file
        file.close()
        raise UnavailableAudioError(f"{self.address} is cut short or changed")

    def _is_unchanged(self, file: IO[bytes]) -> bool:
        return self.checksum in (os.fstat(file.fileno()).st_size, files.quick_checksum(file))

    def _open_member(self, start: int, size: int) -> IO[bytes]:
        store, name = files.split_address(self.address)

        def is_intact(file: IO[bytes]) -> bool:
            file.seek(0)
            return self.checksum in (None, zlib.crc32(file.read()))

        def download(file: IO[bytes]) -> str | None:
            data = store.get_range(name, start, size)
            # On a disk, a copy may be under way. In a bucket, the checksum shows it as damage.
            if len(data) < size and (self.checksum is None or not is_remote(self.address)):
                raise UnavailableAudioError(f"{self.address} ends before byte {start + size}")
            file.write(data)
            return None if is_intact(file) else str(zlib.crc32(data))

        def fetch() -> IO[bytes]:
            try:
                return verified_download(self.address, download, io.BytesIO)
            except DamagedFileError as error:
                raise DamagedAudioError(
                    f"{self.address} is damaged in bytes {start} to {start + size}. "
                    "Restore it, or delete it and repeat `pack`"
                ) from error

        if not is_remote(self.address) or self.checksum is None:
            return fetch()
        return files.through_cache(f"{self.address} {start} {self.checksum}", fetch, is_intact)


def file_checksum(address: str) -> int:
    """Raises UnavailableAudioError."""
    try:
        with AudioSource(address).open() as file:
            return files.quick_checksum(file)
    except OSError as error:
        raise UnavailableAudioError(f"{address} cannot be read ({error.strerror})") from error


def find_audio(folder: Path) -> list[Path]:
    """The audio files in a folder and its subfolders, sorted."""
    return sorted(path for path in folder.rglob("*") if _is_audio(path) and path.is_file())


def find_audio_by_address(folder: str) -> list[str]:
    if not is_remote(folder):
        return [str(path) for path in find_audio(Path(folder))]
    paths = sorted(filter(_is_audio, map(Path, open_store(folder).walk())))
    return [files.join_address(folder, path.as_posix()) for path in paths]


def _is_audio(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES and not path.name.startswith(".")
