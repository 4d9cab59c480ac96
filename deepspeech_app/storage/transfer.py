"""What the bucket stores share: names, staging, and repeating a transfer that goes wrong."""

import builtins
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import ExitStack
from enum import Enum, auto
from functools import partial
from typing import IO

from deepspeech_app.errors import DamagedFileError, StoreError, StoreUnavailableError
from deepspeech_app.storage.local import Guard, Write

ATTEMPTS = 3  # after a checksum mismatch; other failures are retried until the deadline
CHUNK_BYTES = 16 << 20  # held in memory, and repeated by itself after a failure
CUT_SHORT = "cut short"
PAUSE_SECONDS = 0.2  # for a write that has raced with ours to end
PERMISSIONS = (
    "The account must be able to list and read objects there. To save a run, it must also be "
    "able to create and delete them."
)


class Upload(Enum):
    """How one attempt at an upload ended."""

    STORED = auto()
    DAMAGED = auto()  # or lost on the way
    REFUSED = auto()  # for its precondition, or for another write


class BucketStore(ABC):
    """A folder in a bucket. A subclass makes the requests, and has the rest of `Store`."""

    scheme: str
    has_preconditions = True

    def __init__(self, bucket: str, folder: str) -> None:
        folder = folder.strip("/")
        self._prefix = f"{folder}/" if folder else ""
        self.address = f"{self.scheme}://{bucket}/{folder}".rstrip("/")

    def put(self, name: str, write: Write, replace: bool = False, guard: Guard = None) -> None:
        # An upload needs its size and checksum first, and may have to be read again.
        with tempfile.TemporaryFile() as file:
            try:
                write(file)
                file.flush()
            except OSError as error:
                raise StoreError(
                    f"Cannot stage {name} in {tempfile.gettempdir()}: {error.strerror}."
                ) from error
            upload = partial(self._try_put, name, file, replace, guard)
            _repeat_upload(f"{name} to {self.address}", upload)

    def list(self) -> builtins.list[str]:
        names = self._names(delimiter="/")
        return [name for name in names if "/" not in name and not name.startswith(".")]

    def walk(self) -> builtins.list[str]:
        return self._names()

    def _names(self, **options: str) -> builtins.list[str]:
        names = (key.removeprefix(self._prefix) for key in self._keys(**options))
        # Some tools mark a folder with an empty object.
        return sorted(name for name in names if name and not name.endswith("/"))

    @abstractmethod
    def _try_put(self, name: str, file: IO[bytes], replace: bool, guard: Guard) -> Upload:
        """Make one attempt at an upload."""

    @abstractmethod
    def _keys(self, delimiter: str | None = None) -> builtins.list[str]:
        """The whole names of the objects below the folder, or with a delimiter, in it."""


def _repeat_upload(what: str, upload: Callable[[], Upload]) -> None:
    """Call `upload` until the file is stored. `what` is "NAME to ADDRESS"."""
    outcomes: set[Upload] = set()
    for attempt in range(2 * ATTEMPTS):
        if attempt > 1:
            time.sleep(PAUSE_SECONDS * attempt)
        outcome = upload()
        if outcome is Upload.STORED:
            return
        outcomes.add(outcome)
    if Upload.DAMAGED in outcomes:
        raise StoreUnavailableError(f"Cannot write {what}: it keeps arriving damaged.")
    # This is no outage, which a run would wait out for ever.
    raise StoreError(
        f"Cannot write {what}: the write's precondition keeps failing. Either another program "
        "keeps changing that file, or the service's conditional writes do not work. "
        "`deepspeech-app doctor` with the same keys tries them."
    )


def verified_download(
    address: str,
    download: Callable[[IO[bytes]], str | None],
    new_file: Callable[[], IO[bytes]] = tempfile.TemporaryFile,
) -> IO[bytes]:
    """Download into a new file until its checksum is right.

    `download` fills the file, and returns None, CUT_SHORT, or its checksum if that is wrong.
    """
    wrong = set()
    for _ in range(ATTEMPTS):
        with ExitStack() as stack:
            file = stack.enter_context(new_file())
            if (checksum := download(file)) is None:
                stack.pop_all()
                file.seek(0)
                return file
            wrong.add(checksum)
    if len(wrong) == 1 and CUT_SHORT not in wrong:  # a network would not repeat its error
        raise DamagedFileError(f"{address} is damaged: its checksum is wrong.")
    raise StoreUnavailableError(f"Cannot read {address}: it keeps arriving damaged or cut short.")
