"""Files on a local disk. Writes are atomic: a crash leaves either the old file or the new one."""

import builtins
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from deepspeech_app.errors import StoreError

PARTIAL_SUFFIX = ".partial"

Write = Callable[[IO[bytes]], object]
Guard = Callable[[], None] | None  # raises if the write must not happen


@contextmanager
def atomic_write(path: Path) -> Iterator[IO[bytes]]:
    """Yield a temporary file, which is synced and renamed to `path` when the block ends."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.urandom(4).hex()}{PARTIAL_SUFFIX}")
    try:
        with partial.open("w+b") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    if os.name == "posix":  # Windows cannot open a folder
        _sync_folder(path.parent)


def remove_partial_files(paths: set[Path]) -> None:
    """Delete what a kill left of earlier writes to these paths."""
    for folder in {path.parent for path in paths}:
        for partial in folder.glob(f".*.????????{PARTIAL_SUFFIX}"):
            name = partial.name[1:].rsplit(".", 2)[0]
            if folder / name in paths:
                partial.unlink(missing_ok=True)


def cache_folder() -> Path:
    """The folder for all that this program keeps only to save time."""
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "deepspeech_app"


def write_text(path: Path, text: str) -> None:
    """Write a whole file in UTF-8, atomically."""
    with atomic_write(path) as file:
        file.write(text.encode())


def _sync_folder(folder: Path) -> None:
    """A rename survives a power cut only once its folder is synced."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class FileStore:
    """A `Store` on a local disk."""

    has_preconditions = True  # the folder's lock keeps other writers out

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.address = str(folder)

    def put(self, name: str, write: Write, replace: bool = False, guard: Guard = None) -> None:
        path = self.folder / name
        if not replace and path.exists():
            raise FileExistsError(path)
        try:
            with atomic_write(path) as file:
                write(file)
                if guard:
                    guard()
        except OSError as error:
            raise StoreError(
                f"Cannot write {path}: {error.strerror}. Earlier checkpoints are intact. "
                "Fix that, then repeat the command."
            ) from error

    def get(self, name: str) -> IO[bytes]:
        return (self.folder / name).open("rb")

    def get_range(self, name: str, start: int, size: int) -> bytes:
        with self.get(name) as file:
            file.seek(start)
            return file.read(size)

    def stamp(self, name: str) -> str:
        status = (self.folder / name).stat()
        # An editor can put the modification time back, but not the change time.
        return f"{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}"

    def list(self) -> builtins.list[str]:
        paths = self.folder.iterdir() if self.folder.exists() else []
        return sorted(p.name for p in paths if not p.name.startswith(".") and not p.is_dir())

    def walk(self) -> builtins.list[str]:
        paths = (path for path in self.folder.rglob("*") if not path.is_dir())
        return sorted(path.relative_to(self.folder).as_posix() for path in paths)

    def retention_warning(self) -> None:
        return None

    def delete(self, name: str) -> None:
        (self.folder / name).unlink(missing_ok=True)
