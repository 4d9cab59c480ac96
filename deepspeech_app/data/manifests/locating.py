"""Finding the files that a manifest names."""

import os
import unicodedata
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache

from deepspeech_app.clip import Clip
from deepspeech_app.storage.files import join_address
from deepspeech_app.storage.store import is_remote

MISSING = "does not exist"

_folder = lru_cache(maxsize=64)(os.path.dirname)


def locate_audio(clips: Iterable[Clip]) -> Iterator[Clip]:
    """Each clip with the address at which its audio is found, or else with a problem."""
    has_shard = cache(lambda shard: is_remote(shard) or _exists(shard))
    for clip in clips:
        if clip.problem or (clip.member and has_shard(clip.member.shard)):
            yield clip
        elif not clip.member and (path := locate(clip.path, clip.manifest)):
            yield Clip(path, *clip[1:])  # `_replace` would cost a second on a million rows
        else:
            yield clip._replace(problem=f"{clip.address} {MISSING}")


def locate(path: str, manifest: str) -> str | None:
    """A file's address. The manifest's folder is tried first, then the working directory.

    A file in a bucket is not looked for.
    """
    if is_remote(path):
        return path
    if is_remote(manifest) and not os.path.isabs(path):
        return join_address(_folder(manifest), path.replace("\\", "/"))
    for spelling in _spellings(path):
        for candidate in (os.path.join(_folder(manifest), spelling), spelling):
            if _exists(candidate):
                return candidate
    return None


def _exists(path: str) -> bool:
    try:
        return os.access(path, os.F_OK)  # quicker than `stat`
    except ValueError:  # a character that no file name can hold
        return False


def _spellings(path: str) -> Iterator[str]:
    yield path
    # Allow for Windows' backslashes, and for macOS, which stores file names in NFD.
    path = os.path.expanduser(path.replace("\\", "/"))
    yield from (path, unicodedata.normalize("NFC", path), unicodedata.normalize("NFD", path))
