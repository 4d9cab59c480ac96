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
from deepspeech_app.decoding.transcript import Transcript
from deepspeech_app.errors import AudioError
from deepspeech_app.serving.patience import Patience

_MIN_BYTES_PER_SECOND = 2000
_MAX_FIELDS = 1000
_CODEC_DELAY_SECONDS = 1.0  # a file may claim this much more than it decodes to


@asynccontextmanager
async def received_form(request: Request, max_mb: float) -> AsyncIterator[FormData]:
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
    return HTTPException(413, f"Audio may last {max_seconds:g} s at most.")


@dataclass(frozen=True)
class Transcribed:
    """What was heard in an upload."""

    transcript: Transcript
    seconds: float
    warnings: list[str]  # about the file, as sentences
    sound_delay: float  # seconds from a video's start to its sound, which the times count from


@dataclass
class UploadedAudio:
    file: IO[bytes]
    rate: int
    max_seconds: float
    seconds: float = 0.0  # decoded so far
    warnings: list[str] = field(default_factory=list)  # complete once all is decoded
    sound_delay: float = 0.0  # likewise

    def blocks(self, check_after: float) -> Iterator[Samples]:
        """Past `check_after` seconds, the length that the file claims is checked."""
        with tempfile.NamedTemporaryFile() as copy:
            shutil.copyfileobj(self.file, copy)
            copy.flush()
            try:
                for block in stream_audio(copy.name, self.rate, self._warn):
                    before, self.seconds = self.seconds, self.seconds + len(block) / self.rate
                    # The samples are counted too, because a header can be wrong.
                    if round(self.seconds, 6) > self.max_seconds or (
                        before <= check_after < self.seconds
                        and is_longer_than(copy.name, self.max_seconds + _CODEC_DELAY_SECONDS)
                    ):
                        raise too_long(self.max_seconds)
                    yield block
                self.sound_delay = sound_delay(copy.name)
            except AudioError as error:
                message = f"{error}.".replace(copy.name, "The upload")
                raise HTTPException(415, message) from None

    def _warn(self, warning: str) -> None:
        self.warnings.append(f"The upload {warning}.")
