"""A folder in Amazon S3, or in a service that speaks its protocol, as a store."""

import base64
import builtins
import hashlib
import random
import re
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import count
from typing import IO, Any, TypeVar, cast

from deepspeech_app.errors import StoreError, StoreUnavailableError, require
from deepspeech_app.storage import transfer
from deepspeech_app.storage.local import Guard, Write

Result = TypeVar("Result")

_MAX_CONNECTIONS = 16
_RETRIED_CODES = {"RequestTimeout", "SlowDown", "IncompleteBody", "BadDigest", "ExpiredToken"}
_CREDENTIAL_CODES = {"InvalidAccessKeyId", "SignatureDoesNotMatch", "InvalidToken"}


class _ConflictError(Exception):
    """A precondition failed, another write raced with this one, or the upload was lost."""


class S3Store:
    scheme, has_preconditions = "s3", True
    credentials_advice = "Run `aws configure`, or set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"

    def __init__(
        self,
        bucket: str,
        folder: str,
        timeout: float = 20,
        deadline: float = 60,
        endpoint: str | None = None,
    ) -> None:
        folder = folder.strip("/")
        self._bucket, self._prefix, self._deadline = bucket, f"{folder}/" * bool(folder), deadline
        self.address = f"{self.scheme}://{bucket}/{folder}".rstrip("/")
        boto3, botocore = (require(m, self.scheme, self.address) for m in ("boto3", "botocore"))
        self._errors = botocore.exceptions
        config = boto3.session.Config(
            connect_timeout=timeout,
            read_timeout=timeout,
            retries={"total_max_attempts": 1},  # its retries have no deadline
            max_pool_connections=_MAX_CONNECTIONS,
            # Content-MD5 is sent instead, which every such service accepts.
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
        )
        self._client = self._retry("reach", partial(self._connect, boto3, config, endpoint))

    def _connect(self, boto3: Any, config: Any, endpoint: str | None) -> Any:
        return boto3.Session().client("s3", endpoint_url=endpoint, config=config)

    def put(self, name: str, write: Write, replace: bool = False, guard: Guard = None) -> None:
        with transfer.staged(name, write) as file:
            checksum = _md5(file)
            for _ in range(2 * transfer.ATTEMPTS):
                condition = self._condition(name, replace, guard)
                try:
                    if self._upload(name, file, checksum, condition, guard):
                        return
                    if not replace:
                        self.delete(name)
                except _ConflictError:
                    found = self._head(name)
                    if found and _stated_md5(found) == checksum:  # our reply was lost
                        return
                    if found and not replace:
                        raise FileExistsError(f"{self.address}/{name}") from None
        raise StoreUnavailableError(f"{name} keeps arriving damaged in {self.address}.")

    def _condition(self, name: str, replace: bool, guard: Guard) -> dict[str, str]:
        if replace and not (guard and self.has_preconditions):
            return {}
        found = self._head(name) if replace else None
        return {"IfMatch": found["ETag"]} if found else {"IfNoneMatch": "*"}

    def _upload(
        self, name: str, file: IO[bytes], checksum: str, condition: dict[str, str], guard: Guard
    ) -> bool:
        """Returns whether it arrived intact."""
        call = partial(self._call, f"write {name} to", Key=self._prefix + name)
        described, check = {"Metadata": {"md5": checksum}}, guard or (lambda: None)
        size = file.seek(0, 2)
        file.seek(0)
        check()
        # Without preconditions, parts let the guard run again after the slow part of an upload.
        is_exposed = guard and not condition
        if size <= transfer.CHUNK_BYTES and not (is_exposed and size):
            body = _body(file.read())
            return _is_intact(call("put_object", **body, **described, **condition), checksum)
        call = partial(call, UploadId=call("create_multipart_upload", **described)["UploadId"])
        try:
            parts = []
            for number, data in enumerate(iter(partial(file.read, transfer.CHUNK_BYTES), b""), 1):
                reply = call("upload_part", PartNumber=number, **_body(data))
                if not _is_intact(reply, _md5_of(data).hexdigest()):
                    raise _ConflictError
                parts.append({"PartNumber": number, "ETag": reply["ETag"]})
                check()
            call("complete_multipart_upload", MultipartUpload={"Parts": parts}, **condition)
        except BaseException:
            with suppress(self._errors.BotoCoreError, self._errors.ClientError):
                self._client.abort_multipart_upload(Bucket=self._bucket, **call.keywords)
            raise
        return True

    def _head(self, name: str) -> Any:
        with suppress(FileNotFoundError):
            return self._call(f"read {name} from", "head_object", Key=self._prefix + name)
        return None

    def get(self, name: str) -> IO[bytes]:
        def download(file: IO[bytes]) -> str | None:
            file.truncate(file.seek(0))
            reply = self._client.get_object(Bucket=self._bucket, Key=self._prefix + name)
            shutil.copyfileobj(reply["Body"], file, 1 << 20)
            expected, actual = _stated_md5(reply), _md5(file)
            return None if expected in (None, actual) else actual

        return transfer.verified_download(
            f"{self.address}/{name}",
            lambda file: self._retry(f"read {name} from", partial(download, file)),
        )

    def get_range(self, name: str, start: int, size: int) -> bytes:
        def download() -> bytes:
            where = {"Key": self._prefix + name, "Range": f"bytes={start}-{start + size - 1}"}
            try:
                return bytes(self._client.get_object(Bucket=self._bucket, **where)["Body"].read())
            except self._errors.ClientError as error:
                if error.response["ResponseMetadata"]["HTTPStatusCode"] == 416:
                    return b""
                raise

        return self._retry(f"read {name} from", download)

    def stamp(self, name: str) -> str:
        found = self._call(f"read {name} from", "head_object", Key=self._prefix + name)
        tag = found["ETag"].strip('"')
        return f"{found['ContentLength']}-{tag}"

    def list(self) -> builtins.list[str]:
        return [name for name in self._names(Delimiter="/") if name[0] != "."]

    def walk(self) -> builtins.list[str]:
        return self._names()

    def _names(self, **options: str) -> builtins.list[str]:
        names = []
        while True:
            page = self._call("list", "list_objects_v2", Prefix=self._prefix, **options)
            names += [item["Key"].removeprefix(self._prefix) for item in page.get("Contents", [])]
            if not page.get("IsTruncated"):
                return sorted(name for name in names if name and not name.endswith("/"))
            options["ContinuationToken"] = page["NextContinuationToken"]

    def delete(self, name: str) -> None:
        self._call(f"delete {name} from", "delete_object", Key=self._prefix + name)

    def retention_warning(self) -> str | None:
        with suppress(self._errors.BotoCoreError, self._errors.ClientError):  # it may not ask
            if self._client.get_bucket_versioning(Bucket=self._bucket).get("Status") == "Enabled":
                return (
                    f"{self.scheme}://{self._bucket} keeps versions, so every pruned checkpoint is "
                    "still billed. Add a lifecycle rule that expires old versions."
                )
        return None

    def _call(self, action: str, operation: str, **arguments: Any) -> Any:
        request = partial(getattr(self._client, operation), Bucket=self._bucket, **arguments)
        return self._retry(action, request)

    def _retry(self, action: str, request: Callable[[], Result]) -> Result:
        what, errors = f"Cannot {action} {self.address}", self._errors
        give_up, jitter = time.monotonic() + self._deadline, random.SystemRandom()
        for attempt in count():
            try:
                return request()
            except errors.ClientError as error:
                reason = self._reason_to_retry(error.response, what)
            except (
                errors.ConnectionError,
                errors.HTTPClientError,
                errors.IncompleteReadError,
                errors.CredentialRetrievalError,
            ) as error:
                reason = type(error).__name__
            except (errors.NoCredentialsError, errors.PartialCredentialsError) as error:
                raise StoreError(f"{what}: no credentials. {self.credentials_advice}.") from error
            except (errors.BotoCoreError, ValueError) as error:
                raise StoreError(f"{what}: {str(error).rstrip('.')}.") from error
            # The global generator is training's, and a draw from it could change the model.
            pause = jitter.uniform(0, min(5, 0.1 * 2 ** min(attempt, 6)))
            if time.monotonic() + pause > give_up:
                break
            time.sleep(pause)
        raise StoreUnavailableError(f"{what}: no successful reply before the deadline ({reason}).")

    def _reason_to_retry(self, reply: dict[str, Any], what: str) -> str:
        """Raises if retrying will not help."""
        status, details = reply["ResponseMetadata"]["HTTPStatusCode"], reply.get("Error", {})
        code, message = details.get("Code", ""), (details.get("Message") or "").rstrip(".")
        # A 200 comes from an upload that failed after the service had begun to reply.
        if status in (200, 408, 429) or (status >= 500 and status != 501) or code in _RETRIED_CODES:
            return str(code or status)
        if code == "NoSuchBucket":
            raise StoreError(f"{what}: there is no such bucket.")
        is_write = what.startswith("Cannot write")
        if is_write and status in (404, 409, 412):
            raise _ConflictError
        if status == 404:
            raise FileNotFoundError(what.removeprefix("Cannot read "))
        if code in _CREDENTIAL_CODES:
            raise StoreError(f"{what}: {message} ({code}). {self.credentials_advice}.")
        if status in (401, 403):
            denied = f"permission denied ({status}: {message})"
            raise StoreError(f"{what}: {denied}. {transfer.PERMISSIONS}")
        raise StoreError(f"{what}: {message} ({status} {code}).")


_md5_of = partial(hashlib.md5, usedforsecurity=False)


def _md5(file: IO[bytes]) -> str:
    file.seek(0)
    return hashlib.file_digest(cast(Any, file), _md5_of).hexdigest()


def _body(data: bytes) -> dict[str, Any]:
    """With its checksum, so that the service refuses corrupt data."""
    return {"Body": data, "ContentMD5": base64.b64encode(_md5_of(data).digest()).decode()}


def _etag_md5(reply: dict[str, Any]) -> str | None:
    """The ETag is the MD5, unless the object has several parts or a key of the user's own."""
    tag = reply.get("ETag", "").strip('"').lower()
    is_plain = reply.get("ServerSideEncryption", "AES256") == "AES256"
    return tag if is_plain and re.fullmatch(r"[0-9a-f]{32}", tag) else None


def _is_intact(reply: dict[str, Any], checksum: str) -> bool:
    return _etag_md5(reply) in (None, checksum)


def _stated_md5(reply: dict[str, Any]) -> str | None:
    metadata = {key.lower(): value for key, value in reply.get("Metadata", {}).items()}
    return metadata.get("md5") or _etag_md5(reply)
