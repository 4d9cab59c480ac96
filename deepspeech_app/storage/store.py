"""A store is a flat folder of files, on a disk or in a bucket. Its address selects the class."""

import builtins
import pkgutil
from pathlib import Path
from typing import IO, Any, Protocol

from deepspeech_app.errors import StoreError
from deepspeech_app.storage.local import FileStore, Write

# By name, because cloud clients are slow to import. Each class takes a bucket and a folder.
STORES = {"gs": "deepspeech_app.storage.gcs:GcsStore"}


class Store(Protocol):
    address: str

    def put(self, name: str, write: Write, replace: bool = False) -> None:
        """Store everything that `write` writes, atomically and durably.

        Without `replace`, raises FileExistsError if the name is taken.
        """

    def get(self, name: str) -> IO[bytes]:
        """A seekable file, which the caller closes. Raises FileNotFoundError."""

    def get_range(self, name: str, start: int, size: int) -> bytes:
        """Part of a file, shorter than `size` if the file ends first. Raises FileNotFoundError."""

    def list(self) -> builtins.list[str]:
        """The sorted file names, without hidden files or subfolders."""

    def folders_with(self, name: str) -> builtins.list[str]:
        """The relative paths of the folders, at any depth, that hold a file of this name."""

    def delete(self, name: str) -> None:
        """Deleting a missing file is not an error."""


def is_remote(address: str) -> bool:
    return "://" in address


def open_store(address: str, **options: Any) -> Store:
    """`address` is a local folder or scheme://bucket/folder. `options` go to the store's class."""
    if not is_remote(address):
        return FileStore(Path(address))
    scheme, _, path = address.partition("://")
    if scheme not in STORES:
        raise StoreError(f"{address}: an address must start with {':// or '.join(STORES)}://.")
    bucket, _, folder = path.partition("/")
    store: Store = pkgutil.resolve_name(STORES[scheme])(bucket, folder, **options)
    return store


def put_bytes(store: Store, name: str, data: bytes) -> None:
    store.put(name, lambda file: file.write(data), replace=True)


def get_bytes(store: Store, name: str) -> bytes:
    with store.get(name) as file:
        return file.read()
