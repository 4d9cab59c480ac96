"""A folder in Google Cloud Storage, as a store."""

import base64
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from http import HTTPStatus
from typing import IO, Any

import google_crc32c
import requests
import urllib3
from google.api_core import exceptions as api_errors
from google.auth import exceptions as auth_errors
from google.cloud import storage
from google.cloud.storage.exceptions import DataCorruption
from google.cloud.storage.retry import DEFAULT_RETRY

from deepspeech_app.errors import StoreError, StoreUnavailableError
from deepspeech_app.storage import transfer
from deepspeech_app.storage.local import Guard

_FIRST_REFRESHES = 3  # tried before any request has worked, when the credentials may be wrong
_LOG_IN = "Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS."
_EXPIRED = f"the Google credentials have expired, or were revoked. {_LOG_IN}"
_OUTAGES = (
    DataCorruption,  # raised for a download that is cut short
    api_errors.RetryError,
    api_errors.ServerError,
    api_errors.TooManyRequests,
    auth_errors.TransportError,
    requests.RequestException,
    urllib3.exceptions.HTTPError,
)


class _GuardedReader:
    """Runs the guard between an upload's chunks, so that a needless upload ends early."""

    def __init__(self, file: IO[bytes], guard: Guard) -> None:
        self._file = file
        self._guard = guard
        self.seek = file.seek
        self.tell = file.tell

    def read(self, size: int = -1) -> bytes:
        if self._guard and self.tell():
            self._guard()
        return self._file.read(size)


class GcsStore(transfer.BucketStore):
    """A `Store` in Google Cloud Storage."""

    scheme = "gs"

    def __init__(self, bucket: str, folder: str, timeout: float = 20, deadline: float = 60) -> None:
        super().__init__(bucket, folder)
        retry = DEFAULT_RETRY.with_delay(initial=0.1, maximum=5).with_timeout(deadline)
        self._request_options = {"timeout": timeout, "retry": retry.with_predicate(self._may_retry)}
        with self._translate_errors("reach"):
            self._bucket = storage.Client(project=None).bucket(bucket)
        self._has_worked = False
        self._failed_refreshes = 0

    def _may_retry(self, error: Exception) -> bool:
        """Retry as the client would, and also when it cannot refresh its access token."""
        if isinstance(error, auth_errors.RefreshError | auth_errors.TransportError):
            self._failed_refreshes += 1
            return self._has_worked or self._failed_refreshes < _FIRST_REFRESHES
        return bool(DEFAULT_RETRY._predicate(error))

    def _try_put(self, name: str, file: IO[bytes], replace: bool, guard: Guard) -> transfer.Upload:
        with self._translate_errors(f"write {name} to"):
            return self._upload(name, file, replace, guard)

    def _upload(self, name: str, file: IO[bytes], replace: bool, guard: Guard) -> transfer.Upload:
        generation = None if replace else 0  # 0 demands that there is no such object
        if replace and guard:
            found = self._describe(name)
            generation = found.generation if found else 0
        if guard:
            guard()
        size, checksum = _size_and_checksum(file)
        blob = self._bucket.blob(self._prefix + name, chunk_size=transfer.CHUNK_BYTES)
        # With the checksum sent first, the server rejects corrupt data. The client's own check
        # would run after the object was replaced, and would then delete it.
        blob.crc32c = checksum
        try:
            blob.upload_from_file(
                _GuardedReader(file, guard),
                rewind=True,
                size=size,
                checksum=None,
                if_generation_match=generation,
                **self._request_options,
            )
        except api_errors.PreconditionFailed:
            found = self._describe(name)
            if found and found.crc32c == checksum:  # our reply was lost
                return transfer.Upload.STORED
            if found and not replace:
                raise FileExistsError(f"{self.address}/{name}") from None
            return transfer.Upload.REFUSED
        except api_errors.GoogleAPICallError as error:
            if _needs_new_upload(error):
                return transfer.Upload.DAMAGED
            raise
        if blob.crc32c == checksum:
            return transfer.Upload.STORED
        if not replace:
            self.delete(name)
        return transfer.Upload.DAMAGED

    def _describe(self, name: str) -> Any:
        return self._bucket.get_blob(self._prefix + name, **self._request_options)

    def get(self, name: str) -> IO[bytes]:
        with self._translate_errors(f"read {name} from"):
            download = partial(self._download, name)
            try:
                return transfer.verified_download(f"{self.address}/{name}", download)
            except api_errors.NotFound:
                raise self._not_found(name) from None

    def _download(self, name: str, file: IO[bytes]) -> str | None:
        blob = self._bucket.blob(self._prefix + name)
        blob.reload(**self._request_options)
        # A reloaded blob would follow the server's media link instead of our endpoint.
        self._bucket.blob(blob.name).download_to_file(file, checksum=None, **self._request_options)
        size, checksum = _size_and_checksum(file)
        if (size, checksum) == (blob.size, blob.crc32c):
            return None
        return checksum if size == blob.size else transfer.CUT_SHORT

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

    def stamp(self, name: str) -> str:
        with self._translate_errors(f"read {name} from"):
            found = self._describe(name)
        if found is None:
            raise self._not_found(name)
        return f"{found.size}-{found.crc32c}-{found.md5_hash or ''}"  # a composite has no MD5

    def _not_found(self, name: str) -> FileNotFoundError:
        """The error for a missing object. Raises StoreError if the bucket itself is missing."""
        first = {"max_results": 1, "prefix": self._prefix + name}
        with self._translate_errors("list"):
            next(iter(self._bucket.list_blobs(**first, **self._request_options)), None)
        return FileNotFoundError(f"{self.address}/{name}")

    def _keys(self, delimiter: str | None = None) -> list[str]:
        with self._translate_errors("list"):
            blobs = self._bucket.list_blobs(
                prefix=self._prefix, delimiter=delimiter, **self._request_options
            )
            return [blob.name for blob in blobs]

    def retention_warning(self) -> str | None:
        with suppress(api_errors.GoogleAPIError, *_OUTAGES):  # the account may not ask
            self._bucket.reload(timeout=self._request_options["timeout"], retry=None)
            if seconds := self._bucket.soft_delete_policy.retention_duration_seconds:
                bucket = f"gs://{self._bucket.name}"
                return (
                    f"{bucket} has soft delete, so every pruned checkpoint is billed for "
                    f"{seconds / 86_400:g} more days. To turn that off:\n"
                    f"  gcloud storage buckets update {bucket} --clear-soft-delete"
                )
        return None

    def delete(self, name: str) -> None:
        with self._translate_errors(f"delete {name} from"), suppress(api_errors.NotFound):
            self._bucket.blob(self._prefix + name).delete(**self._request_options)

    @contextmanager
    def _translate_errors(self, action: str) -> Iterator[None]:
        what = f"Cannot {action} {self.address}"
        try:
            yield
            self._has_worked = True
        except _OUTAGES as error:
            cause = error.cause if isinstance(error, api_errors.RetryError) else error
            if _is_refused_refresh(cause):
                raise StoreError(f"{what}: {_EXPIRED}") from error
            reason = getattr(cause, "code", None) or type(cause).__name__
            raise StoreUnavailableError(
                f"{what}: no successful reply before the deadline ({reason})."
            ) from error
        except auth_errors.GoogleAuthError as error:
            if _is_refused_refresh(error):
                raise StoreError(f"{what}: {_EXPIRED}") from error
            kind = StoreUnavailableError if error.retryable else StoreError
            raise kind(f"{what}: no working Google credentials. {_LOG_IN}") from error
        except api_errors.Unauthorized as error:
            raise StoreError(f"{what}: {_EXPIRED}") from error
        except api_errors.NotFound as error:
            raise StoreError(f"{what}: there is no such bucket.") from error
        except api_errors.Forbidden as error:
            raise StoreError(
                f"{what}: permission denied ({error.code}: {_reason(error)}). "
                + transfer.PERMISSIONS
            ) from error
        except api_errors.GoogleAPICallError as error:
            raise StoreError(f"{what}: {error}") from error


def _is_refused_refresh(error: object) -> bool:
    """Whether the token service answered, and would not renew the access token."""
    if not isinstance(error, auth_errors.RefreshError):
        return False
    return not (error.retryable or isinstance(error.__cause__, auth_errors.TransportError))


def _reason(error: api_errors.GoogleAPICallError) -> str:
    with suppress(AttributeError, LookupError, TypeError, ValueError):
        return str(error.response.json()["error"]["message"]).rstrip(".")
    return str(getattr(error.response, "text", None) or error.message).strip()[:500].rstrip(".")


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
