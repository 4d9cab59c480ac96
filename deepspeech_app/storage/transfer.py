"""What the bucket stores share: staging an upload, and repeating a download that arrives wrong."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import IO

from deepspeech_app.errors import DamagedFileError, StoreError, StoreUnavailableError
from deepspeech_app.storage.local import Write

ATTEMPTS = 3  # after a checksum mismatch; other failures are retried until the deadline
CHUNK_BYTES = 16 << 20  # held in memory, and repeated by itself after a failure
CUT_SHORT = "cut short"
PERMISSIONS = (
    "The account must be able to list and read objects there. To save a run, it must also be "
    "able to create and delete them."
)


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
