"""A folder in Amazon S3, or in a service that speaks its protocol, as a store.

Such services differ, and only their replies tell them apart: in the preconditions that they have,
in how an ETag is spelled in one, and in whether an ETag is an MD5.
"""

import base64
import hashlib
import re
import shutil
from contextlib import closing, suppress
from functools import partial
from typing import IO, Any, cast

from deepspeech_app.errors import DamagedFileError, require
from deepspeech_app.storage import transfer
from deepspeech_app.storage.local import Guard
from deepspeech_app.storage.s3_client import (
    ConflictError,
    RetryingClient,
    UnexplainedError,
    UnsupportedError,
)

_MAX_CONNECTIONS = 16
_BLOCK_BYTES = 1 << 20


class S3Store(transfer.BucketStore):
    """A `Store` in S3."""

    scheme = "s3"
    credentials_advice = "Run `aws configure`, or set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
    # What a service is taken to do, until one of its replies shows otherwise.
    has_preconditions = True
    _has_create_only = True
    _takes_quoted_etags = True
    _etags_are_md5 = True

    def __init__(
        self,
        bucket: str,
        folder: str,
        timeout: float = 20,
        deadline: float = 60,
        endpoint: str | None = None,
    ) -> None:
        super().__init__(bucket, folder)
        self._bucket = bucket
        boto3 = require("boto3", self.scheme, self.address)
        botocore = require("botocore", self.scheme, self.address)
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
        connect = partial(self._connect, boto3, config, endpoint)
        self._client = RetryingClient(
            connect, self._errors, self.address, deadline, self.credentials_advice
        )

    def _connect(self, boto3: Any, config: Any, endpoint: str | None) -> Any:
        return boto3.Session().client("s3", endpoint_url=endpoint, config=config)

    def _try_put(self, name: str, file: IO[bytes], replace: bool, guard: Guard) -> transfer.Upload:
        checksum = _md5(file)
        condition = self._condition(name, replace, guard)
        try:
            if not (replace or condition) and self._find(name):
                raise ConflictError
            is_confirmed = self._upload(name, file, checksum, condition, guard)
        except UnsupportedError:  # as on Backblaze B2
            if not condition:
                raise
            self.has_preconditions = False
            if "IfNoneMatch" in condition:
                self._has_create_only = False
            return transfer.Upload.REFUSED
        except ConflictError:
            return self._after_conflict(name, checksum, replace, condition)
        if is_confirmed or self._reads_back_intact(name):
            return transfer.Upload.STORED
        if not replace:
            self.delete(name)
        return transfer.Upload.DAMAGED

    def _condition(self, name: str, replace: bool, guard: Guard) -> dict[str, str]:
        """The precondition of a write, as arguments of its request."""
        if not replace:
            return {"IfNoneMatch": "*"} if self._has_create_only else {}
        if not (guard and self.has_preconditions):
            return {}
        if not (found := self._find(name)):
            return {"IfNoneMatch": "*"}
        return {"IfMatch": found["ETag"] if self._takes_quoted_etags else _etag(found)}

    def _after_conflict(
        self, name: str, checksum: str, replace: bool, condition: dict[str, str]
    ) -> transfer.Upload:
        found = self._find(name)
        if found and checksum in (_our_md5(found), _etag_md5(found)):  # our reply was lost
            return transfer.Upload.STORED
        if found and not replace:
            raise FileExistsError(f"{self.address}/{name}") from None
        expected = condition.get("IfMatch")
        if found and expected and expected.strip('"') == _etag(found):
            # The precondition held. Ceph, and so Spaces, can count the quotes as part of the tag.
            self._takes_quoted_etags = not expected.startswith('"')
        return transfer.Upload.REFUSED

    def _upload(
        self, name: str, file: IO[bytes], checksum: str, condition: dict[str, str], guard: Guard
    ) -> bool:
        """Send the file. Returns False if an ETag casts doubt on what arrived."""
        call = partial(self._call, f"write {name} to", Key=self._prefix + name)
        metadata = {"md5": checksum}
        check = guard or (lambda: None)
        size = file.seek(0, 2)
        file.seek(0)
        check()
        # Without preconditions, parts let the guard run again after the slow part of an upload.
        is_exposed = guard and not condition
        if size <= transfer.CHUNK_BYTES and not (is_exposed and size):
            reply = call("put_object", **_body(file.read()), Metadata=metadata, **condition)
            return self._agrees(reply, checksum)
        begun = call("create_multipart_upload", Metadata=metadata)
        call = partial(call, UploadId=begun["UploadId"])
        parts = []
        is_confirmed = True
        try:
            for number, data in enumerate(iter(partial(file.read, transfer.CHUNK_BYTES), b""), 1):
                reply = call("upload_part", PartNumber=number, **_body(data))
                is_confirmed = is_confirmed and self._agrees(reply, _md5_of(data).hexdigest())
                parts.append({"PartNumber": number, "ETag": reply["ETag"]})
                check()
            call("complete_multipart_upload", MultipartUpload={"Parts": parts}, **condition)
        except BaseException:
            upload = {"Bucket": self._bucket, **call.keywords}
            self._client.ask_once(lambda client: client.abort_multipart_upload(**upload))
            raise
        return is_confirmed

    def _agrees(self, reply: dict[str, Any], checksum: str) -> bool:
        return not self._etags_are_md5 or _etag_md5(reply) in (None, checksum)

    def _reads_back_intact(self, name: str) -> bool:
        """Check a file against our own checksum, after its ETag disagreed with that."""
        try:
            self.get(name).close()
        except (DamagedFileError, FileNotFoundError):
            return False
        self._etags_are_md5 = False
        return True

    def _head(self, name: str) -> Any:
        head = partial(self._call, f"read {name} from", "head_object", Key=self._prefix + name)
        try:
            return head()
        except UnexplainedError:
            self.get_range(name, 0, 1)  # raises with the reason, or renews the credentials
            return head()

    def _find(self, name: str) -> Any:
        with suppress(FileNotFoundError):
            return self._head(name)
        return None

    def get(self, name: str) -> IO[bytes]:
        doubted = set()

        def download(file: IO[bytes], client: Any) -> str | None:
            file.truncate(file.seek(0))
            reply = client.get_object(Bucket=self._bucket, Key=self._prefix + name)
            shutil.copyfileobj(reply["Body"], file, _BLOCK_BYTES)
            actual = _md5(file)
            if expected := _our_md5(reply):
                return None if actual == expected else actual
            # Another program wrote it. If the same bytes arrive twice, its ETag is no MD5.
            if actual in doubted:
                self._etags_are_md5 = False
            doubted.add(actual)
            return None if self._agrees(reply, actual) else actual

        return transfer.verified_download(
            f"{self.address}/{name}",
            lambda file: self._client.run(f"read {name} from", partial(download, file)),
        )

    def get_range(self, name: str, start: int, size: int) -> bytes:
        def download(client: Any) -> bytes:
            where = {"Key": self._prefix + name, "Range": f"bytes={start}-{start + size - 1}"}
            try:
                reply = client.get_object(Bucket=self._bucket, **where)
            except self._errors.ClientError as error:
                if error.response["ResponseMetadata"]["HTTPStatusCode"] == 416:
                    return b""
                raise
            if "ContentRange" in reply:
                return bytes(reply["Body"].read())
            return _part_of(reply["Body"], start, size)  # the service ignored the range

        return self._client.run(f"read {name} from", download) if size else b""

    def stamp(self, name: str) -> str:
        found = self._head(name)
        return f"{found['ContentLength']}-{_etag(found)}"

    def _keys(self, delimiter: str | None = None) -> list[str]:
        options = {"Delimiter": delimiter} if delimiter else {}
        keys = []
        while True:  # boto3's paginator could not retry one page
            page = self._call("list", "list_objects_v2", Prefix=self._prefix, **options)
            keys += [item["Key"] for item in page.get("Contents", [])]
            if not page.get("IsTruncated"):
                return keys
            options["ContinuationToken"] = page["NextContinuationToken"]

    def delete(self, name: str) -> None:
        self._call(f"delete {name} from", "delete_object", Key=self._prefix + name)

    def retention_warning(self) -> str | None:
        # The account may not be allowed to ask.
        reply = self._client.ask_once(lambda s3: s3.get_bucket_versioning(Bucket=self._bucket))
        if reply and reply.get("Status") == "Enabled":
            return (
                f"{self.scheme}://{self._bucket} keeps versions, so every pruned checkpoint is "
                "still billed. Add a lifecycle rule that expires old versions."
            )
        return None

    def _call(self, action: str, operation: str, **arguments: Any) -> Any:
        return self._client.run(
            action, lambda client: getattr(client, operation)(Bucket=self._bucket, **arguments)
        )


def _part_of(body: Any, start: int, size: int) -> bytes:
    """Read a range out of the stream of a whole object, holding little more than the range."""
    part = bytearray()
    position = 0
    with closing(body):
        while len(part) < size and (block := body.read(_BLOCK_BYTES)):
            part += block[max(start - position, 0) :]
            position += len(block)
    return bytes(part[:size])


_md5_of = partial(hashlib.md5, usedforsecurity=False)


def _md5(file: IO[bytes]) -> str:
    file.seek(0)
    return hashlib.file_digest(cast(Any, file), _md5_of).hexdigest()


def _body(data: bytes) -> dict[str, Any]:
    """The data with its checksum, so that the service refuses it if it is corrupt."""
    return {"Body": data, "ContentMD5": base64.b64encode(_md5_of(data).digest()).decode()}


def _etag(reply: dict[str, Any]) -> str:
    return str(reply.get("ETag", "")).strip('"')


def _etag_md5(reply: dict[str, Any]) -> str | None:
    """The ETag, if it may be an MD5. With several parts or a key of the user's own, it is not."""
    is_plain = reply.get("ServerSideEncryption", "AES256") == "AES256"
    return _as_md5(_etag(reply)) if is_plain else None


def _our_md5(reply: dict[str, Any]) -> str | None:
    """The checksum that `put` stored with the object."""
    metadata = {key.lower(): value for key, value in reply.get("Metadata", {}).items()}
    return _as_md5(metadata.get("md5", ""))


def _as_md5(text: str) -> str | None:
    return text.lower() if re.fullmatch(r"[0-9a-fA-F]{32}", text) else None
