"""Where audio is stored: the bytes of one clip, and the audio files in a folder."""

import io
import logging
import zlib
from collections import Counter
from pathlib import Path
from typing import IO

from deepspeech_app.clip import Clip, Member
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


def open_encoded(clip: Clip) -> IO[bytes]:
    """Open the whole audio file that holds a clip, and check it against the clip's checksum."""
    if clip.member:
        return _open_member(clip.member)
    if is_remote(clip.path):
        try:
            file = files.open_cached(clip.path, clip.digest)
        except DamagedFileError as error:
            raise DamagedAudioError(str(error).rstrip(".")) from error
    else:
        file = open(clip.path, "rb")  # noqa: SIM115 (the caller closes it)
    if clip.digest is None or files.has_checksum(file, clip.path, clip.digest):
        return file
    file.close()
    raise UnavailableAudioError(f"{clip.path} is cut short or changed")


def opened_digest(clip: Clip, opened: IO[bytes]) -> int:
    """The digest of the file that `open_encoded` gave."""
    if clip.digest and not clip.member and not is_sampled(clip.digest):
        return clip.digest  # it was checked as the file was opened
    return open_file_digest(opened)


def _open_member(member: Member) -> IO[bytes]:
    store, name = files.split_address(member.shard)
    end = member.start + member.size

    def is_intact(file: IO[bytes]) -> bool:
        file.seek(0)
        return zlib.crc32(file.read()) == member.crc32

    def download(file: IO[bytes]) -> str | None:
        data = store.get_range(name, member.start, member.size)
        # On a disk, a copy may be under way. In a bucket, the checksum shows it as damage.
        if len(data) < member.size and not is_remote(member.shard):
            raise UnavailableAudioError(f"{member.shard} ends before byte {end}")
        file.write(data)
        return None if is_intact(file) else str(zlib.crc32(data))

    def fetch() -> IO[bytes]:
        try:
            return verified_download(member.shard, download, io.BytesIO)
        except DamagedFileError as error:
            raise DamagedAudioError(
                f"{member.shard} is damaged in bytes {member.start} to {end}. "
                "Restore it, or delete it and repeat `pack`"
            ) from error

    if not is_remote(member.shard):
        return fetch()
    return files.through_cache(f"{member.shard} {member.start} {member.crc32}", fetch, is_intact)


def audio_digest(address: str) -> int:
    """The digest of an audio file. Raises AudioError."""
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
        open_encoded(Clip(address, digest=checksum)).close()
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
    """The recordings in a folder or a bucket, sorted."""
    if not is_remote(folder):
        return [str(path) for path in find_audio(Path(folder))]
    paths = sorted(filter(is_audio, map(Path, open_store(folder).walk())))
    return [files.join_address(folder, path.as_posix()) for path in paths]


def is_audio(path: Path) -> bool:
    """Whether a file is a recording by its name. Hidden files are not."""
    return path.suffix.lower() in SUFFIXES and not path.name.startswith(".")
