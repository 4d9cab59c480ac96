"""What the bucket stores share: staging an upload, and repeating a transfer that goes wrong."""

import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from enum import Enum, auto
from typing import IO

from deepspeech_app.errors import DamagedFileError, StoreError, StoreUnavailableError
from deepspeech_app.storage.local import Write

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


@contextmanager
def staged(name: str, write: Write) -> Iterator[IO[bytes]]:
    """An upload needs its size and checksum first, and may have to be read again."""
    with tempfile.TemporaryFile() as file:
        try:
            write(file)
            file.flush()
        except OSError as error:
            raise StoreError(
                f"Cannot stage {name} in {tempfile.gettempdir()}: {error.strerror}."
            ) from error
        yield file


def repeat_upload(what: str, upload: Callable[[], Upload]) -> None:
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
    """`download` fills a file, and returns None, CUT_SHORT, or its checksum if that is wrong."""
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
