"""Where audio is stored: the source of one clip, and the audio files in a folder."""

import io
import logging
import zlib
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from deepspeech_app.errors import (
    AudioError,
    DamagedAudioError,
    DamagedFileError,
    UnavailableAudioError,
)
from deepspeech_app.storage import files
from deepspeech_app.storage.digests import is_sampled, open_file_digest
from deepspeech_app.storage.folders import walk_files
from deepspeech_app.storage.store import is_remote, open_store
from deepspeech_app.storage.transfer import verified_download

log = logging.getLogger(__name__)

_LOSSLESS = ".wav .flac .sph .aif .aiff .aifc .au .caf .w64 .rf64 .wv .ape"
_LOSSY = ".mp3 .ogg .oga .opus .m4a .m4b .aac .mka .weba .wma .amr .3ga .ac3 .mp2 .spx"
_VIDEO = ".mp4 .webm .mov .mkv .m4v .avi .3gp .mpg .mpeg .mts .m2ts .wmv .flv .ogv"
LOSSY_SUFFIXES = (*_LOSSY.split(), *_VIDEO.split())
SUFFIXES = (*_LOSSLESS.split(), *LOSSY_SUFFIXES)


@dataclass(frozen=True)
class AudioSource:
    address: str  # a local path, or a file in a bucket
    offset: float = 0.0  # in seconds
    seconds: float | None = None  # None reads to the end
    channel: int | None = None  # counted from 0; None mixes all channels down
    byte_range: tuple[int, int] | None = None  # the start and size of an audio file in a shard
    checksum: int | None = None  # a byte range's CRC-32, or a file's digest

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
        if self.checksum is None or files.has_checksum(file, self.address, self.checksum):
            return file
        file.close()
        raise UnavailableAudioError(f"{self.address} is cut short or changed")

    def digest_of(self, opened: IO[bytes]) -> int:
        """The digest of the file that `open` gave."""
        if self.checksum and not is_sampled(self.checksum):
            return self.checksum  # `open` has checked it
        return open_file_digest(opened)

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


def audio_digest(address: str) -> int:
    """Raises AudioError."""
    try:
        return files.file_digest(address)
    except DamagedFileError as error:
        raise DamagedAudioError(str(error).rstrip(".")) from error
    except FileNotFoundError as error:
        raise UnavailableAudioError(f"{address} does not exist") from error
    except OSError as error:
        raise UnavailableAudioError(f"{address} cannot be read ({error.strerror})") from error


def is_unchanged(address: str, checksum: int) -> bool:
    """Whether a file can be read, and has this checksum."""
    try:
        AudioSource(address, checksum=checksum).open().close()
    except (OSError, AudioError):
        return False
    return True


def find_audio(folder: Path, expected: tuple[str, ...] = ()) -> list[Path]:
    """The recordings in a folder and below, sorted. Others are counted, unless they end so."""
    paths = walk_files(folder)
    others = (path for path in paths if not (is_audio(path) or path.name.endswith(expected)))
    if kinds := Counter(path.suffix.lower() or "with no suffix" for path in others):
        listed = ", ".join(f"{count} {kind}" for kind, count in kinds.most_common(8))
        log.info("%s: passed over %d other files (%s).", folder, kinds.total(), listed)
    return [path for path in paths if is_audio(path)]


def find_audio_by_address(folder: str) -> list[str]:
    if not is_remote(folder):
        return [str(path) for path in find_audio(Path(folder))]
    paths = sorted(filter(is_audio, map(Path, open_store(folder).walk())))
    return [files.join_address(folder, path.as_posix()) for path in paths]


def is_audio(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES and not path.name.startswith(".")
