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
    locate_shard = cache(locate)
    for clip in clips:
        if clip.problem:
            yield clip
        elif clip.member and (shard := locate_shard(clip.member.shard, clip.manifest)):
            yield clip._replace(member=clip.member._replace(shard=shard))
        elif not clip.member and (path := locate(clip.path, clip.manifest)):
            yield clip if path == clip.path else clip._replace(path=path)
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
            if os.path.exists(candidate):
                return candidate
    return None


def _spellings(path: str) -> Iterator[str]:
    yield path
    # Allow for Windows' backslashes, and for macOS, which stores file names in NFD.
    path = os.path.expanduser(path.replace("\\", "/"))
    yield from (path, unicodedata.normalize("NFC", path), unicodedata.normalize("NFD", path))
