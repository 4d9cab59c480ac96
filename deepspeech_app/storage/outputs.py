"""The one way in which commands write: they replace no input, and no file of someone else's.

A command knows its own files by their digests, which it notes in a hidden file beside them.
"""

import hashlib
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any, cast

from deepspeech_app.errors import SettingError
from deepspeech_app.storage.files import open_file, split_address
from deepspeech_app.storage.local import atomic_write, remove_partial_files
from deepspeech_app.storage.store import is_remote, put_bytes

Place = str | Path
Outputs = Mapping[str, Place | set[Path] | None]  # by the key that names them

_NOTES = ".deepspeech-checksums"  # lines of `DIGEST COMMAND`; one with no command is any command's


@dataclass(frozen=True)
class Writer:
    """Writes one command's files, on a disk or in a bucket."""

    command: str
    overwrite: bool = False
    _notes: dict[str, set[str]] = field(default_factory=dict)  # each folder's lines

    def check(self, outputs: Outputs, inputs: Iterable[Place | None] = ()) -> None:
        """Refuse now, before the work, what could not be written after it."""
        check_places(outputs, inputs)
        for key, place in _each(outputs):
            self._refuse_replacing(place, f"{key}: ")

    def may_replace(self, place: Place) -> bool:
        """Whether the file is missing or empty, or is as this command once wrote it."""
        if self.overwrite:
            return True
        try:
            with open_file(str(place)) as file:
                if not file.read(1):
                    return True
                digest = _digest(file)
        except FileNotFoundError:
            return True
        return not self._notes_beside(place).isdisjoint({digest, f"{digest} {self.command}"})

    def wrote(self, path: Path) -> bool:
        """Whether the file is known to be exactly as this command wrote it."""
        if not (notes := self._notes_beside(path)):
            return False
        with path.open("rb") as file:
            return f"{_digest(file)} {self.command}" in notes

    @contextmanager
    def open(self, place: Place) -> Iterator[IO[bytes]]:
        """Yield a temporary file, which takes its place when the block ends."""
        in_bucket = is_remote(str(place))
        with TemporaryFile() if in_bucket else atomic_write(Path(place)) as file:
            yield file
            self._refuse_replacing(place)  # it may have been edited since the check
            self._note(place, _digest(file))
            if in_bucket:
                store, name = split_address(str(place))
                file.seek(0)
                store.put(name, lambda staged: shutil.copyfileobj(file, staged), replace=True)

    def write_text(self, place: Place, text: str) -> None:
        """Write a whole file in UTF-8."""
        with self.open(place) as file:
            file.write(text.encode(errors="backslashreplace"))  # for a file name that is not UTF-8

    def delete(self, path: Path) -> None:
        """Remove a file, if this command could replace it."""
        self._refuse_replacing(path)
        path.unlink(missing_ok=True)

    def _refuse_replacing(self, place: Place, prefix: str = "") -> None:
        if not self.may_replace(place):
            raise SettingError(
                f"{prefix}{place} holds corrections or other work that {self.command} did not "
                "write, which would be lost. Choose another name, or add overwrite=true."
            )

    def _notes_beside(self, place: Place) -> set[str]:
        address = _notes_address(place)
        if address not in self._notes:
            self._notes[address] = set()
            with suppress(FileNotFoundError), open_file(address) as file:
                self._notes[address].update(file.read().decode(errors="replace").splitlines())
        return self._notes[address]

    def _note(self, place: Place, digest: str) -> None:
        """Add a digest to the notes. It precedes its file, so a stop between them is harmless."""
        address = _notes_address(place)
        line = f"{digest} {self.command}"
        lines = self._notes_beside(place)
        if line in lines:
            return
        lines.add(line)
        if is_remote(address):
            put_bytes(*split_address(address), "\n".join([*sorted(lines), ""]).encode())
            return
        with open(address, "ab") as notes:
            notes.write(f"{line}\n".encode())
            notes.flush()
            os.fsync(notes.fileno())


def _notes_address(place: Place) -> str:
    return str(place).removesuffix(os.path.basename(place)) + _NOTES


def _digest(file: IO[bytes]) -> str:
    file.seek(0)
    return hashlib.file_digest(cast(Any, file), "sha256").hexdigest()[:32]


def _each(outputs: Outputs) -> Iterator[tuple[str, Place]]:
    for key, given in outputs.items():
        for place in sorted(given) if isinstance(given, set) else [given]:
            if place:
                yield key, place


def check_places(outputs: Outputs, inputs: Iterable[Place | None]) -> None:
    """Refuse what `overwrite=true` does not allow either, and clear up after a killed command.

    Links and other spellings of a path are the same file.
    """
    local = [(key, Path(place)) for key, place in _each(outputs) if not is_remote(str(place))]
    keys: dict[str, str] = {}
    existing: dict[tuple[int, int] | None, str] = {}
    for key, path in local:
        other = keys.setdefault(os.path.realpath(path), key)
        if other != key:
            raise SettingError(f"{other} and {key} both name {path}. Give each its own file.")
        _check_writable(key, path)
        if identity := _identity(path):
            existing[identity] = f"{key}: {path}"
    for source in inputs if existing else ():
        if output := existing.get(_identity(source)):
            raise SettingError(
                f"{output} is one of this command's inputs, and would be overwritten. "
                "Choose another name."
            )
    remove_partial_files({path for _, path in local})


def _check_writable(key: str, path: Path) -> None:
    if os.path.exists(path) and not path.is_file():
        kind = "a folder" if path.is_dir() else "a device or a pipe"
        raise SettingError(f"{key}: {path} is {kind}. Name a file.")
    folder = next(parent for parent in path.absolute().parents if os.path.exists(parent))
    if not folder.is_dir():
        raise SettingError(f"{key}: {path} cannot be written, as {folder} is not a folder.")
    if not os.access(folder, os.W_OK):
        raise SettingError(f"{key}: {path} cannot be written, as {folder} takes no new file.")


def _identity(path: Place | None) -> tuple[int, int] | None:
    name = os.path.expanduser(path or "")
    for spelling in (name, name.rpartition("#")[0]):  # a workbook's sheet follows a #
        if os.path.isfile(spelling):
            status = os.stat(spelling)
            return status.st_dev, status.st_ino
    return None
