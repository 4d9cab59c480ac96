"""The checkpoint file: torch's zip of tensors and primitives, with a checksum as its comment.

`torch.load(weights_only=True)` opens it, and ignores the comment.
"""

import hashlib
import io
import pickle
import struct
import zipfile
from typing import IO

import torch

from deepspeech_app.checkpoint.contents import Contents
from deepspeech_app.errors import DamagedFileError, UserError

FORMAT_VERSION = 3

_TAG = b"sha256:"
_COMMENT_SIZE = len(_TAG) + 64
_LENGTH_FIELD = struct.Struct("<H")  # the comment's length, which ends a zip without one
_BLOCK = 1 << 20


def write_checkpoint(contents: Contents, file: IO[bytes]) -> None:
    """Write the current format to a file that is empty, and open for reading too."""
    try:
        torch.save({"format_version": FORMAT_VERSION, **contents}, file)
    except RuntimeError as error:
        if isinstance(error.__context__, OSError):  # torch hides "No space left on device"
            raise error.__context__ from None
        raise
    size = file.tell() - _LENGTH_FIELD.size
    comment = _checksum(file, size)
    file.seek(size)
    file.write(_LENGTH_FIELD.pack(len(comment)) + comment)


def read_checkpoint(file: IO[bytes], name: str) -> Contents:
    """Read any of our format versions or a deepspeech.pytorch file, as the current version."""
    # Imported here because they bring every model with them, which writing does not need.
    from deepspeech_app.checkpoint import legacy
    from deepspeech_app.checkpoint.safe_pickle import OLD_TORCH_MAGIC, load_safely
    from deepspeech_app.checkpoint.upgrades import upgrade

    file.seek(0)
    if file.read(len(OLD_TORCH_MAGIC)) == OLD_TORCH_MAGIC:
        return legacy.convert(load_safely(file, name), name)
    _verify(file, name)
    file.seek(0)
    try:
        contents = torch.load(file, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError):
        contents = None
    version = contents.get("format_version") if isinstance(contents, dict) else None
    if not isinstance(version, int):
        return legacy.convert(load_safely(file, name), name)
    if version > FORMAT_VERSION:
        raise UserError(f"{name} has format version {version}. Upgrade deepspeech_app to open it.")
    return upgrade(dict(contents), version)


def _verify(file: IO[bytes], name: str) -> None:
    size = file.seek(0, io.SEEK_END) - _LENGTH_FIELD.size - _COMMENT_SIZE
    file.seek(max(size, 0))
    tail = file.read()
    if tail.startswith(_LENGTH_FIELD.pack(_COMMENT_SIZE)) or _TAG in tail:
        intact = tail == _LENGTH_FIELD.pack(_COMMENT_SIZE) + _checksum(file, size)
    else:
        intact = _is_intact_zip(file)  # a file that was saved again with torch has no checksum
    if not intact:
        raise DamagedFileError(f"{name} is damaged, cut short, or not a checkpoint.")


def _is_intact_zip(file: IO[bytes]) -> bool:
    try:
        with zipfile.ZipFile(file) as archive:
            file.seek(-_LENGTH_FIELD.size, io.SEEK_END)
            return file.read() == _LENGTH_FIELD.pack(0) and archive.testzip() is None
    except (zipfile.BadZipFile, NotImplementedError, EOFError, ValueError):
        return False


def _checksum(file: IO[bytes], size: int) -> bytes:
    digest = hashlib.sha256()
    file.seek(0)
    for start in range(0, size, _BLOCK):
        digest.update(file.read(min(_BLOCK, size - start)))
    return _TAG + digest.hexdigest().encode()
