"""Receiving an upload within the server's limits, and turning it into samples."""

import shutil
import tempfile
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import IO

from fastapi import Request
from starlette.datastructures import FormData
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import Message

from deepspeech_app.audio.decode import is_longer_than, sound_delay, stream_audio
from deepspeech_app.audio.samples import Samples
from deepspeech_app.clip import Clip
from deepspeech_app.errors import AudioError
from deepspeech_app.serving.patience import Patience

_MIN_BYTES_PER_SECOND = 2000
_MAX_FIELDS = 1000
_CODEC_DELAY_SECONDS = 1.0  # a file may claim this much more than it decodes to


@asynccontextmanager
async def received_form(request: Request, max_mb: float) -> AsyncIterator[FormData]:
    """Receive a request's form, and remove its temporary file afterwards."""
    try:
        form = await _with_limits(request, max_mb).form(max_files=1, max_fields=_MAX_FIELDS)
    except (ClientDisconnect, TimeoutError):
        # Left open, the connection could trickle on for ever.
        message = "The upload stopped, or came too slowly."
        raise HTTPException(408, message, {"Connection": "close"}) from None
    except ValueError:  # python-multipart's parse errors
        raise HTTPException(400, "The request is not valid multipart data.") from None
    try:
        yield form
    finally:
        await form.close()


def _with_limits(request: Request, max_mb: float) -> Request:
    """The same request, cut off if it stalls, and at the size limit even if it gave no length."""
    too_large = HTTPException(413, f"An upload may be {max_mb:g} MB at most.")
    patience = Patience()
    received = 0
    if int(request.headers.get("content-length", 0)) > max_mb * 1e6:
        raise too_large

    async def receive() -> Message:
        nonlocal received
        async with patience.timeout():
            message = await request.receive()
        size = len(message.get("body", b""))
        patience.extend(size / _MIN_BYTES_PER_SECOND)
        received += size
        if received > max_mb * 1e6:
            raise too_large
        return message

    return Request(request.scope, receive)


def too_long(max_seconds: float) -> HTTPException:
    """The error for audio that lasts longer than the server allows."""
    return HTTPException(413, f"Audio may last {max_seconds:g} s at most.")


@dataclass
class UploadedAudio:
    """An uploaded file, and what is learned about it as it is decoded."""

    file: IO[bytes]
    rate: int
    max_seconds: float
    seconds: float = 0.0  # decoded so far
    warnings: list[str] = field(default_factory=list)  # about the file, as sentences
    sound_delay: float = 0.0  # seconds from a video's start to its sound, which times count from

    def blocks(self, check_after: float) -> Iterator[Samples]:
        """Decode the file. Past `check_after` seconds, the length that it claims is checked."""
        longest_claim = self.max_seconds + _CODEC_DELAY_SECONDS
        with tempfile.NamedTemporaryFile() as copy:
            shutil.copyfileobj(self.file, copy)
            copy.flush()
            try:
                for block in stream_audio(Clip(copy.name), self.rate, self._warn):
                    before = self.seconds
                    self.seconds += len(block) / self.rate
                    is_due = before <= check_after < self.seconds
                    if is_due and is_longer_than(copy.name, longest_claim):
                        raise too_long(self.max_seconds)
                    if round(self.seconds, 6) > self.max_seconds:  # since a header can be wrong
                        raise too_long(self.max_seconds)
                    yield block
                self.sound_delay = sound_delay(copy.name)
            except AudioError as error:
                message = f"{error}.".replace(copy.name, "The upload")
                raise HTTPException(415, message) from None

    def _warn(self, warning: str) -> None:
        self.warnings.append(f"The upload {warning}.")
