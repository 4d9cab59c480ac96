"""A recogniser behind HTTP and a WebSocket."""

import asyncio
import shutil
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import IO, Any, TypeVar

from fastapi import FastAPI, Request, WebSocket, WebSocketDisconnect
from fastapi.responses import HTMLResponse, JSONResponse
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import Message

from deepspeech_app.audio.decode import RATES, stream_audio
from deepspeech_app.audio.samples import Samples
from deepspeech_app.config.commands import ServeConfig
from deepspeech_app.errors import AudioError, UserError
from deepspeech_app.inference.recogniser import Recogniser
from deepspeech_app.inference.transcript import Transcript

Result = TypeVar("Result")

MESSAGE_BYTES = 1 << 20  # the largest WebSocket message
_IDLE_SECONDS = 60  # a silent client loses its slot in the queue
_CLOSE_REFUSED, _CLOSE_TRY_LATER = 1008, 1013


class _Service:
    def __init__(self, recogniser: Recogniser, config: ServeConfig) -> None:
        self._recogniser, self._config, self._clients = recogniser, config, 0
        self._worker = ThreadPoolExecutor(1)  # torch already uses all the cores

    async def page(self) -> HTMLResponse:
        return HTMLResponse(Path(__file__).with_name("page.html").read_text(encoding="utf-8"))

    async def health(self) -> JSONResponse:
        streams = self._recogniser.model.why_no_streaming() is None
        return JSONResponse({"status": "OK", "clients": self._clients, "streams": streams})

    async def transcribe(self, request: Request) -> JSONResponse:
        try:
            with self._queue_slot():
                async with self._with_size_limit(request).form(max_files=1, max_fields=8) as form:
                    upload = form.get("file")
                    if not isinstance(upload, UploadFile):
                        raise HTTPException(400, "Send the audio as the multipart field `file`.")
                    return JSONResponse(
                        _reply(await self._in_worker(self._transcribe_upload, upload.file))
                    )
        except (ClientDisconnect, TimeoutError):
            raise HTTPException(408, "The upload did not arrive.") from None
        except ValueError:  # python-multipart's parse errors
            raise HTTPException(400, "The request is not valid multipart data.") from None

    async def stream(self, socket: WebSocket) -> None:
        with suppress(WebSocketDisconnect):
            await socket.accept()
            try:
                with self._queue_slot():
                    await self._stream_audio(socket)
                await socket.close()
            except (HTTPException, UserError, TimeoutError) as error:
                message = getattr(error, "detail", str(error)) or "No audio came in time."
                await socket.send_json({"status": "error", "message": message})
                is_busy = getattr(error, "status_code", None) == 503
                await socket.close(_CLOSE_TRY_LATER if is_busy else _CLOSE_REFUSED)

    async def _stream_audio(self, socket: WebSocket) -> None:
        given = socket.query_params.get("sample_rate", str(self._recogniser.sample_rate))
        if not given.isdecimal() or len(given) > 6 or int(given) not in RATES:
            raise UserError(f"sample_rate must be from {RATES[0]} to {RATES[-1]}.")
        stream, received = self._recogniser.stream(int(given)), 0
        while True:
            message = await asyncio.wait_for(socket.receive(), _IDLE_SECONDS)
            if message["type"] == "websocket.disconnect":
                raise WebSocketDisconnect
            if (chunk := message.get("bytes")) is None:  # any text ends the audio
                await socket.send_json(_reply(await self._in_worker(stream.finish)))
                return
            received += len(chunk)
            self._check_duration(received / 2 / int(given))
            await socket.send_json({"partial": await self._in_worker(stream.feed, chunk)})

    @contextmanager
    def _queue_slot(self) -> Iterator[None]:
        if self._clients >= self._config.max_queue:
            raise HTTPException(503, "The queue is full. Try again shortly.", {"Retry-After": "1"})
        self._clients += 1
        try:
            yield
        finally:
            self._clients -= 1

    def _with_size_limit(self, request: Request) -> Request:
        """The same request, cut off at the size limit even if it gave no length."""
        limit, received = self._config.max_upload_mb, 0
        too_large = HTTPException(413, f"An upload may be {limit:g} MB at most.")
        if int(request.headers.get("content-length", 0)) > limit * 1e6:
            raise too_large

        async def receive() -> Message:
            nonlocal received
            message = await asyncio.wait_for(request.receive(), _IDLE_SECONDS)
            received += len(message.get("body", b""))
            if received > limit * 1e6:
                raise too_large
            return message

        return Request(request.scope, receive)

    async def _in_worker(self, function: Callable[..., Result], *arguments: Any) -> Result:
        return await asyncio.get_running_loop().run_in_executor(self._worker, function, *arguments)

    def _transcribe_upload(self, upload: IO[bytes]) -> Transcript:
        recogniser = self._recogniser
        with tempfile.NamedTemporaryFile() as file:
            shutil.copyfileobj(upload, file)
            file.flush()
            try:
                return recogniser.decode_frames(
                    recogniser.frames(self._blocks_within_limit(file.name))
                )
            except AudioError as error:
                raise HTTPException(415, f"{error}.".replace(file.name, "The upload")) from None

    def _blocks_within_limit(self, path: str) -> Iterator[Samples]:
        """The duration is counted while decoding, because a header can be wrong."""
        rate, samples = self._recogniser.sample_rate, 0
        for block in stream_audio(path, rate):
            samples += len(block)
            self._check_duration(samples / rate)
            yield block

    def _check_duration(self, seconds: float) -> None:
        if seconds > (limit := self._config.max_audio_seconds):
            raise HTTPException(413, f"Audio may last {limit:g} s at most.")


def _reply(transcript: Transcript) -> dict[str, Any]:
    reply = {"status": "OK", "transcription": transcript.text}
    others = [each.text for each in transcript.alternatives]
    return reply | {"words": list(map(asdict, transcript.words)), "alternatives": others}


def make_app(recogniser: Recogniser, config: ServeConfig) -> FastAPI:
    app, service = FastAPI(openapi_url=None), _Service(recogniser, config)
    app.get("/")(service.page)
    app.get("/health")(service.health)
    app.post("/transcribe")(service.transcribe)
    app.websocket("/stream")(service.stream)

    @app.exception_handler(HTTPException)
    async def explain(request: Request, error: HTTPException) -> JSONResponse:
        body = {"status": "error", "message": error.detail}
        return JSONResponse(body, error.status_code, error.headers)

    return app
