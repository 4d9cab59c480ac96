"""A store is a flat folder of files, on a disk or in a bucket. Its address selects the class."""

import builtins
import pkgutil
from pathlib import Path
from typing import IO, Any, Protocol

from deepspeech_app.errors import StoreError
from deepspeech_app.storage.local import FileStore, Guard, Write

CONNECTIONS = 10  # to a bucket at once: the size of the Google client's pool

# By name, because cloud clients are slow to import. Each class takes a bucket and a folder.
STORES = {
    "gs": "deepspeech_app.storage.gcs:GcsStore",
    "s3": "deepspeech_app.storage.s3:S3Store",
    "oss": "deepspeech_app.storage.oss:OssStore",
}
# By scheme. A run's endpoint and timeouts also apply to its data and to the models that it reads.
DEFAULT_OPTIONS: dict[str, dict[str, Any]] = {}


class Store(Protocol):
    """What a run and its data need of a folder, wherever it is."""

    address: str
    has_preconditions: bool  # a write can depend on the version that it replaces

    def put(self, name: str, write: Write, replace: bool = False, guard: Guard = None) -> None:
        """Store everything that `write` writes, atomically and durably.

        Without `replace`, raises FileExistsError if the name is taken. `guard` is called before
        the write, which then fails or is guarded again if another write has come between.
        """

    def get(self, name: str) -> IO[bytes]:
        """A seekable file, which the caller closes. Raises FileNotFoundError."""

    def get_range(self, name: str, start: int, size: int) -> bytes:
        """Part of a file, shorter than `size` if the file ends first. Raises FileNotFoundError."""

    def stamp(self, name: str) -> str:
        """A text that changes whenever the file's content does, had without reading it.

        Raises FileNotFoundError.
        """

    def list(self) -> builtins.list[str]:
        """The sorted file names, without hidden files or subfolders."""

    def walk(self) -> builtins.list[str]:
        """The sorted relative paths of all files at any depth, hidden ones included."""

    def retention_warning(self) -> str | None:
        """A message, if deleted files are kept and billed."""

    def delete(self, name: str) -> None:
        """Remove a file, if it is there."""


def is_remote(address: str) -> bool:
    """Whether the address is in a bucket."""
    return "://" in address


def open_store(address: str, **options: Any) -> Store:
    """Open a local folder or scheme://bucket/folder. `options` go to the class of a bucket."""
    if not is_remote(address):
        return FileStore(Path(address))
    scheme, _, path = address.partition("://")
    if scheme not in STORES:
        raise StoreError(f"{address}: an address must start with one of {'://, '.join(STORES)}://.")
    bucket, _, folder = path.partition("/")
    options = DEFAULT_OPTIONS.get(scheme, {}) | options
    store: Store = pkgutil.resolve_name(STORES[scheme])(bucket, folder, **options)
    return store


def folders_with(store: Store, name: str) -> list[str]:
    """The relative paths of the folders, at any depth, that hold a file of this name."""
    paths = (path.rpartition("/") for path in store.walk())
    return [folder for folder, _, file in paths if file == name]


def put_bytes(store: Store, name: str, data: bytes, guard: Guard = None) -> None:
    """Store a small file, in place of any of that name."""
    store.put(name, lambda file: file.write(data), replace=True, guard=guard)


def get_bytes(store: Store, name: str) -> bytes:
    """Read a small file whole. Raises FileNotFoundError."""
    with store.get(name) as file:
        return file.read()
