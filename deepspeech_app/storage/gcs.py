"""A folder in Google Cloud Storage, as a store."""

import base64
import builtins
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from typing import IO

import google_crc32c
import requests
import urllib3
from google.api_core import exceptions as api_errors
from google.auth import exceptions as auth_errors
from google.cloud import storage
from google.cloud.storage.exceptions import DataCorruption
from google.cloud.storage.retry import DEFAULT_RETRY

from deepspeech_app.errors import DamagedCheckpointError, StoreError, StoreUnavailableError

_TRANSFER_ATTEMPTS = 3  # after a checksum mismatch; the client retries other failures
_CHUNK_BYTES = 16 << 20  # the client holds a chunk in memory, and repeats only that one
_CUT_SHORT = (requests.exceptions.ChunkedEncodingError, urllib3.exceptions.ProtocolError)
_OUTAGES = (
    api_errors.RetryError,
    api_errors.ServerError,
    api_errors.TooManyRequests,
    auth_errors.TransportError,
    requests.RequestException,
    urllib3.exceptions.HTTPError,
)


class GcsStore:
    def __init__(self, bucket: str, folder: str, timeout: float = 20, deadline: float = 60) -> None:
        folder = folder.strip("/")
        self._prefix = f"{folder}/" if folder else ""
        self.address = f"gs://{bucket}/{folder}".rstrip("/")
        self._retry = DEFAULT_RETRY.with_delay(initial=0.1, maximum=5).with_timeout(deadline)
        self._request_options = {"timeout": timeout, "retry": self._retry}
        with self._translate_errors("reach"):
            self._bucket = storage.Client(project=None).bucket(bucket)

    def put(self, name: str, write: Callable[[IO[bytes]], object], replace: bool = False) -> None:
        with tempfile.TemporaryFile() as file:
            try:
                write(file)
                file.flush()
            except OSError as error:
                raise StoreError(
                    f"Cannot stage {name} in {tempfile.gettempdir()}: {error.strerror}."
                ) from error
            size, checksum = _size_and_checksum(file)
            with self._translate_errors(f"write {name} to"):
                for _ in range(_TRANSFER_ATTEMPTS):
                    if self._upload(name, file, size, checksum, replace):
                        return
        raise StoreUnavailableError(f"{name} keeps arriving damaged in {self.address}.")

    def _upload(self, name: str, file: IO[bytes], size: int, checksum: str, replace: bool) -> bool:
        blob = self._bucket.blob(self._prefix + name, chunk_size=_CHUNK_BYTES)
        # With the checksum sent first, the server rejects corrupt data. The client's own check
        # would run after the object was replaced, and would then delete it.
        blob.crc32c = checksum
        try:
            blob.upload_from_file(
                file,
                rewind=True,
                size=size,
                checksum=None,
                if_generation_match=None if replace else 0,
                **self._request_options,
            )
        except api_errors.PreconditionFailed:
            blob.reload(**self._request_options)
            if blob.crc32c != checksum:  # if equal, our upload worked and its reply was lost
                raise FileExistsError(f"{self.address}/{name}") from None
        except api_errors.GoogleAPICallError as error:
            if _needs_new_upload(error):
                return False
            raise
        if blob.crc32c != checksum and not replace:
            self.delete(name)
        return bool(blob.crc32c == checksum)

    def get(self, name: str) -> IO[bytes]:
        with self._translate_errors(f"read {name} from"):
            for _ in range(_TRANSFER_ATTEMPTS):
                try:
                    if file := self._download(name):
                        return file
                except api_errors.NotFound:
                    raise self._not_found(name) from None
        raise DamagedCheckpointError(f"{self.address}/{name} keeps arriving damaged or cut short.")

    def _download(self, name: str) -> IO[bytes] | None:
        blob = self._bucket.blob(self._prefix + name)
        blob.reload(**self._request_options)
        expected = (blob.size, blob.crc32c)
        file = tempfile.TemporaryFile()  # noqa: SIM115 (the caller closes it)
        try:
            # A reloaded blob would follow the server's media link instead of our endpoint.
            self._bucket.blob(blob.name).download_to_file(
                file, checksum=None, **self._request_options
            )
        except BaseException as error:
            file.close()
            cause = error.cause if isinstance(error, api_errors.RetryError) else error
            if isinstance(cause, (*_CUT_SHORT, DataCorruption)):
                return None
            raise
        if _size_and_checksum(file) != expected:
            file.close()
            return None
        file.seek(0)
        return file

    def get_range(self, name: str, start: int, size: int) -> bytes:
        blob = self._bucket.blob(self._prefix + name)
        with self._translate_errors(f"read {name} from"):
            try:  # the service has no checksum for part of an object
                part = {"start": start, "end": start + size - 1, "checksum": None}
                return bytes(blob.download_as_bytes(**part, **self._request_options))
            except api_errors.RequestRangeNotSatisfiable:
                return b""
            except api_errors.NotFound:
                raise self._not_found(name) from None

    def _not_found(self, name: str) -> FileNotFoundError:
        self.list()  # raises if the bucket itself is missing
        return FileNotFoundError(f"{self.address}/{name}")

    def list(self) -> builtins.list[str]:
        with self._translate_errors("list"):
            blobs = self._bucket.list_blobs(
                prefix=self._prefix, delimiter="/", **self._request_options
            )
            names = [blob.name.removeprefix(self._prefix) for blob in blobs]
        return sorted(name for name in names if name and "/" not in name and name[0] != ".")

    def folders_with(self, name: str) -> builtins.list[str]:
        with self._translate_errors("list"):
            blobs = self._bucket.list_blobs(prefix=self._prefix, **self._request_options)
            paths = [blob.name.removeprefix(self._prefix).rpartition("/") for blob in blobs]
        return [folder for folder, _, file in paths if file == name]

    def delete(self, name: str) -> None:
        with self._translate_errors(f"delete {name} from"), suppress(api_errors.NotFound):
            self._bucket.blob(self._prefix + name).delete(**self._request_options)

    @contextmanager
    def _translate_errors(self, action: str) -> Iterator[None]:
        what = f"Cannot {action} {self.address}"
        try:
            yield
        except _OUTAGES as error:
            cause = error.cause if isinstance(error, api_errors.RetryError) else error
            reason = getattr(cause, "code", None) or type(cause).__name__
            raise StoreUnavailableError(
                f"{what}: no successful reply before the deadline ({reason})."
            ) from error
        except auth_errors.GoogleAuthError as error:
            kind = StoreUnavailableError if error.retryable else StoreError
            raise kind(
                f"{what}: no working Google credentials. Run `gcloud auth application-default "
                "login`, or set GOOGLE_APPLICATION_CREDENTIALS."
            ) from error
        except api_errors.NotFound as error:
            raise StoreError(f"{what}: there is no such bucket.") from error
        except (api_errors.Forbidden, api_errors.Unauthorized) as error:
            raise StoreError(
                f"{what}: permission denied ({error.code}). The account must be able to list, "
                "read, create and delete objects there."
            ) from error
        except api_errors.GoogleAPICallError as error:
            raise StoreError(f"{what}: {error}") from error


def _needs_new_upload(error: api_errors.GoogleAPICallError) -> bool:
    """The data was corrupted, or the upload session was lost or is at another offset."""
    message = str(error).lower()
    if error.code == HTTPStatus.BAD_REQUEST:
        return "crc32c" in message or "content-range" in message
    return error.code in (HTTPStatus.NOT_FOUND, HTTPStatus.GONE) and "upload_id=" in message


def _size_and_checksum(file: IO[bytes]) -> tuple[int, str]:
    """The checksum is CRC32C in base64, as the service reports it."""
    checksum = google_crc32c.Checksum()
    file.seek(0)
    while block := file.read(1 << 20):
        checksum.update(block)
    return file.tell(), base64.b64encode(checksum.digest()).decode()
