"""A store is a flat folder of files, on a disk or in a bucket."""

import builtins
from collections.abc import Callable
from pathlib import Path
from typing import IO, Protocol

from deepspeech_app.errors import StoreError
from deepspeech_app.files import replacing

Write = Callable[[IO[bytes]], object]


class Store(Protocol):
    address: str  # for messages, and for `open_store`

    def put(self, name: str, write: Write, replace: bool = False) -> None:
        """Store all that `write` writes, durably, or nothing.

        Without `replace`, raises FileExistsError if the name is taken.
        """

    def get(self, name: str) -> IO[bytes]:
        """A seekable file for the caller to close. Raises FileNotFoundError."""

    def list(self) -> builtins.list[str]:
        """The names, sorted, without those in subfolders."""

    def delete(self, name: str) -> None:
        """A name that is already gone is no error."""


class FileStore:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.address = str(folder)

    def put(self, name: str, write: Write, replace: bool = False) -> None:
        path = self.folder / name
        if not replace and path.exists():  # no race: the folder's lock keeps other writers out
            raise FileExistsError(path)
        try:
            with replacing(path) as file:
                write(file)
        except OSError as error:
            raise StoreError(
                f"Cannot write {path}: {error.strerror}. Earlier checkpoints are intact; "
                "repeat the command once that is mended."
            ) from error

    def get(self, name: str) -> IO[bytes]:
        return (self.folder / name).open("rb")

    def list(self) -> builtins.list[str]:
        paths = self.folder.iterdir() if self.folder.exists() else []
        return sorted(p.name for p in paths if not p.name.startswith(".") and not p.is_dir())

    def delete(self, name: str) -> None:
        (self.folder / name).unlink(missing_ok=True)


def open_store(address: str) -> Store:
    """A local folder, or gs://bucket/folder."""
    if not address.startswith("gs://"):
        return FileStore(Path(address))
    from deepspeech_app.checkpoint.gcs import GcsStore  # its client is slow to import

    bucket, _, folder = address.removeprefix("gs://").partition("/")
    return GcsStore(bucket, folder)


def put_text(store: Store, name: str, text: str) -> None:
    store.put(name, lambda file: file.write(text.encode()), replace=True)


def get_text(store: Store, name: str) -> str:
    with store.get(name) as file:
        return file.read().decode(errors="replace")
