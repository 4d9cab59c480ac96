"""Requests to a service that speaks S3's protocol: retries, new credentials and plain errors."""

import random
import time
from collections.abc import Callable
from itertools import count
from typing import Any, TypeVar

import urllib3

from deepspeech_app.errors import StoreError, StoreUnavailableError
from deepspeech_app.storage import transfer

Result = TypeVar("Result")

_RETRIED_CODES = {"RequestTimeout", "SlowDown", "IncompleteBody", "BadDigest"}
_EXPIRED_CODES = {
    "ExpiredToken",
    "ExpiredTokenException",
    "SecurityTokenExpired",
    "TokenRefreshRequired",
}
_CREDENTIAL_CODES = {"InvalidAccessKeyId", "SignatureDoesNotMatch", "InvalidToken"}


class ConflictError(Exception):
    """A precondition failed, another write raced with this one, or the upload was lost."""


class UnsupportedError(StoreError):
    """The service does not implement a request, or one of its headers."""


class UnexplainedError(StoreError):
    """A HEAD was refused. Its reply has no body, and so gives no reason."""


class _CredentialsError(Exception):
    """The credentials are missing, wrong or expired."""


class _PassingError(Exception):
    """The same request may work in a moment."""


class RetryingClient:
    """Holds boto3's client, and replaces it when its credentials stop working."""

    def __init__(
        self, connect: Callable[[], Any], errors: Any, address: str, deadline: float, advice: str
    ) -> None:
        """`errors` is botocore.exceptions. `advice` says how to give credentials."""
        self._connect = connect
        self._errors = errors
        self._address = address
        self._deadline = deadline
        self._advice = advice
        self._client: Any = None
        self._has_worked = False  # until then, refused credentials are more likely wrong than old
        self.run("reach", lambda client: None)  # so that a bad endpoint or profile shows at once
        self._has_worked = False  # that sent no request

    def run(self, action: str, request: Callable[[Any], Result]) -> Result:
        """Call `request(client)` until it works, or until the deadline."""
        what = f"Cannot {action} {self._address}"
        give_up = time.monotonic() + self._deadline
        # The global generator is training's, and a draw from it could change the model.
        jitter = random.SystemRandom()
        for attempt in count():
            try:
                return self._try(request, what)
            except _PassingError as error:
                failure: StoreError = StoreUnavailableError(
                    f"{what}: no successful reply before the deadline ({error})."
                )
            except _CredentialsError as error:
                failure = StoreError(f"{what}: {error}. {self._advice}.")
                # boto3 reads a file of keys only once, and a login may have rewritten it since.
                self._client = None
                if attempt and not self._has_worked:
                    break
            pause = jitter.uniform(0, min(5, 0.1 * 2 ** min(attempt, 6)))
            if time.monotonic() + pause > give_up:
                break
            time.sleep(pause)
        raise failure

    def ask_once(self, request: Callable[[Any], Result]) -> Result | None:
        """Make a request that may fail without harm. If it does, this gives None."""
        try:
            return self._try(request, "")
        except (StoreError, FileNotFoundError, _CredentialsError, _PassingError):
            return None

    def _try(self, request: Callable[[Any], Result], what: str) -> Result:
        errors = self._errors
        try:
            client = self._client or self._connect()
            self._client = client
            result = request(client)
        except errors.ClientError as error:
            raise _refusal(error.response, error.operation_name, what) from error
        except (
            errors.ConnectionError,
            errors.HTTPClientError,
            errors.IncompleteReadError,
            urllib3.exceptions.SSLError,  # botocore wraps it only until a reply's body begins
        ) as error:
            raise _PassingError(type(error).__name__) from error
        except (errors.NoCredentialsError, errors.PartialCredentialsError) as error:
            raise _CredentialsError("no credentials") from error
        except errors.CredentialRetrievalError as error:
            reason = str(error).strip().rstrip(".")
            raise _CredentialsError(f"the credentials cannot be renewed ({reason})") from error
        except RuntimeError as error:
            if "still expired" not in str(error):  # botocore has no class for that
                raise
            raise _CredentialsError("the credentials have expired") from error
        except (errors.BotoCoreError, ValueError) as error:
            raise StoreError(f"{what}: {str(error).rstrip('.')}.") from error
        self._has_worked = True
        return result


def _refusal(reply: dict[str, Any], operation: str, what: str) -> Exception:
    """The exception that stands for an error reply."""
    status = reply["ResponseMetadata"]["HTTPStatusCode"]
    details = reply.get("Error", {})
    code = details.get("Code", "")
    message = (details.get("Message") or "").rstrip(".")
    described = f"{what}: {message} ({status} {code})."
    if status == 501:
        return UnsupportedError(described)
    # A 200 comes from an upload that failed after the service had begun to reply.
    if status in (200, 408, 429) or status >= 500 or code in _RETRIED_CODES:
        return _PassingError(code or status)
    if code in _EXPIRED_CODES:
        return _CredentialsError(f"the credentials have expired ({code})")
    if code in _CREDENTIAL_CODES:
        return _CredentialsError(f"the credentials are wrong or have expired ({code}: {message})")
    if code == "NoSuchBucket":
        return StoreError(f"{what}: there is no such bucket.")
    if what.startswith("Cannot write") and status in (404, 409, 412):
        return ConflictError()
    if status == 404:
        return FileNotFoundError(what.removeprefix("Cannot read "))
    if operation == "HeadObject":
        return UnexplainedError(described)
    if status in (401, 403):
        denied = f"permission denied ({status}: {message})"
        return StoreError(f"{what}: {denied}. {transfer.PERMISSIONS}")
    return StoreError(described)
