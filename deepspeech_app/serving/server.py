"""A recogniser behind HTTP and a WebSocket."""

import asyncio
import time
from collections.abc import Awaitable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from fastapi import FastAPI, Request, WebSocket, WebSocketDisconnect
from fastapi.responses import HTMLResponse, JSONResponse, Response
from starlette.datastructures import FormData, UploadFile
from starlette.exceptions import HTTPException

from deepspeech_app.audio.decode import RATES
from deepspeech_app.audio.samples import Samples
from deepspeech_app.audio.source import SUFFIXES
from deepspeech_app.config.commands import ServeConfig
from deepspeech_app.decoding.decoder import Decoder
from deepspeech_app.decoding.transcript import Transcript
from deepspeech_app.errors import UserError
from deepspeech_app.inference.recogniser import Recogniser
from deepspeech_app.serving import openai_api
from deepspeech_app.serving.origins import OwnSiteOnly
from deepspeech_app.serving.patience import Patience
from deepspeech_app.serving.scheduling import SHORT_SECONDS, Scheduler
from deepspeech_app.serving.uploads import Transcribed, UploadedAudio, received_form, too_long

MESSAGE_BYTES = 1 << 20  # the largest WebSocket message
_OPENAI_PREFIX = "/v1/"
_CLOSE_REFUSED, _CLOSE_TRY_LATER = 1008, 1013
_MIN_STREAM_SPEED = 0.1  # of real time, so that a client may leave out the pauses
_MIN_CHUNK_SECONDS = 0.01  # the time spent on less audio counts against its sender


class _Service:
    def __init__(self, recogniser: Recogniser, config: ServeConfig) -> None:
        self._recogniser = recogniser
        self._config = config
        self._clients = 0
        self._started = int(time.time())
        self._scheduler = Scheduler(recogniser, config.lm.lm_workers)
        self._readers = ThreadPoolExecutor(config.max_queue)  # so a slow file holds up no other

    async def page(self) -> HTMLResponse:
        html = Path(__file__).with_name("page.html").read_text(encoding="utf-8")
        return HTMLResponse(html.replace("{suffixes}", ",".join(SUFFIXES)))

    async def health(self) -> JSONResponse:
        streams = self._recogniser.model.why_no_streaming() is None
        return JSONResponse({"status": "OK", "clients": self._clients, "streams": streams})

    async def transcribe(self, request: Request) -> JSONResponse:
        with self._queue_slot():
            async with received_form(request, self._config.max_upload_mb) as form:
                phrases = [*form.getlist("hotwords"), *request.query_params.getlist("hotwords")]
                work = self._transcribe_upload(form, phrases)
                result = await _while_connected(request, work)
        reply = _reply(result.transcript, result.warnings)
        if result.sound_delay:
            reply["sound_delay"] = round(result.sound_delay, 3)
        return JSONResponse(reply)

    async def transcribe_for_openai(self, request: Request) -> Response:
        with self._queue_slot():
            async with received_form(request, self._config.max_upload_mb) as form:
                alphabet = self._recogniser.decoder.alphabet
                options = openai_api.read_options(form, alphabet)
                work = self._transcribe_upload(form, options.phrases)
                return openai_api.reply(await _while_connected(request, work), options, alphabet)

    async def model(self) -> JSONResponse:
        return JSONResponse(openai_api.model(self._started))

    async def models(self) -> JSONResponse:
        return JSONResponse({"object": "list", "data": [openai_api.model(self._started)]})

    async def stream(self, socket: WebSocket) -> None:
        with suppress(WebSocketDisconnect):
            await socket.accept()
            try:
                with self._queue_slot():
                    transcript = await self._stream_audio(socket)
                await socket.send_json(_reply(transcript))
                await socket.close()
            except (HTTPException, UserError, TimeoutError) as error:
                message = getattr(error, "detail", str(error)) or "Too little audio came in time."
                await socket.send_json({"status": "error", "message": message})
                is_busy = getattr(error, "status_code", None) == 503
                await socket.close(_CLOSE_TRY_LATER if is_busy else _CLOSE_REFUSED)

    async def _stream_audio(self, socket: WebSocket) -> Transcript:
        """Answer each message with the text so far, until the audio ends."""
        given = socket.query_params.get("sample_rate", str(self._recogniser.sample_rate))
        if not given.isdecimal() or len(given) > 6 or int(given) not in RATES:
            raise UserError(f"sample_rate must be from {RATES[0]} to {RATES[-1]}.")
        hotwords = socket.query_params.getlist("hotwords")
        in_turn = self._scheduler.between_batches
        stream = await in_turn(self._recogniser.stream, int(given), hotwords)
        bytes_per_second = 2 * int(given)
        patience = Patience()
        received = 0
        while True:
            async with patience.timeout():
                message = await socket.receive()
            if message["type"] == "websocket.disconnect":
                raise WebSocketDisconnect
            if (chunk := message.get("bytes")) is None:  # any text ends the audio
                return await in_turn(stream.finish)
            received += len(chunk)
            if received / bytes_per_second > self._config.max_audio_seconds:
                raise too_long(self._config.max_audio_seconds)
            began = time.monotonic()
            text = await in_turn(stream.feed, chunk)
            seconds = len(chunk) / bytes_per_second
            if seconds >= _MIN_CHUNK_SECONDS:  # a busy server is not the client's fault
                patience.extend(time.monotonic() - began)
            patience.extend(seconds / _MIN_STREAM_SPEED)
            async with patience.timeout():  # this waits if the client reads no replies
                await socket.send_json({"partial": text})

    @contextmanager
    def _queue_slot(self) -> Iterator[None]:
        if self._clients >= self._config.max_queue:
            raise HTTPException(503, "The queue is full. Try again shortly.", {"Retry-After": "1"})
        self._clients += 1
        try:
            yield
        finally:
            self._clients -= 1

    async def _transcribe_upload(self, form: FormData, phrases: list[Any]) -> Transcribed:
        if not isinstance(upload := form.get("file"), UploadFile):
            raise HTTPException(400, "Send the audio as the multipart field `file`.")
        recogniser = self._recogniser
        audio = UploadedAudio(upload.file, recogniser.sample_rate, self._config.max_audio_seconds)
        blocks = audio.blocks(check_after=SHORT_SECONDS)

        def begin() -> tuple[Decoder, Samples]:
            try:
                decoder = recogniser.decoder.with_hotwords(phrases)
            except UserError as error:
                raise HTTPException(400, str(error)) from None
            head = [np.zeros(0, np.float32)]
            while audio.seconds <= SHORT_SECONDS and (block := next(blocks, None)) is not None:
                head.append(block)
            return decoder, np.concatenate(head)

        decoder, head = await asyncio.wrap_future(self._readers.submit(begin))
        if audio.seconds <= SHORT_SECONDS:
            transcript = await self._scheduler.transcribe_short(head, decoder)
        else:
            transcript = await self._scheduler.transcribe_long(chain([head], blocks), decoder)
        return Transcribed(transcript, audio.seconds, audio.warnings, audio.sound_delay)


async def _while_connected(request: Request, work: Awaitable[Transcribed]) -> Transcribed:
    """The body has been read, so the only message that can follow says that the client has gone."""
    task, leaving = asyncio.ensure_future(work), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([task, leaving], return_when=asyncio.FIRST_COMPLETED)
        if not task.done():
            raise HTTPException(408, "The client has gone.")
        return task.result()
    finally:
        task.cancel()
        leaving.cancel()


def _reply(transcript: Transcript, warnings: Sequence[str] = ()) -> dict[str, Any]:
    reply = {"status": "OK", "transcription": transcript.text}
    others = [each.text for each in transcript.alternatives]
    words = [
        {"text": word.text, "start": word.start, "end": word.end, "confidence": word.confidence}
        for word in transcript.words
    ]
    return reply | {"words": words, "alternatives": others, "warnings": warnings}


def _error_reply(request: Request, error: HTTPException) -> JSONResponse:
    body = {"status": "error", "message": error.detail}
    if request.scope["path"].startswith(_OPENAI_PREFIX):
        body = openai_api.error_body(error)
    return JSONResponse(body, error.status_code, error.headers)


def make_app(recogniser: Recogniser, config: ServeConfig, address: str = "127.0.0.1") -> FastAPI:
    """The server's routes, for a socket that is bound to the IP `address`."""
    app = FastAPI(openapi_url=None)
    service = _Service(recogniser, config)
    app.add_middleware(OwnSiteOnly, host=config.host, address=address, error_reply=_error_reply)
    app.get("/")(service.page)
    app.get("/health")(service.health)
    app.post("/transcribe")(service.transcribe)
    app.post(f"{_OPENAI_PREFIX}audio/transcriptions")(service.transcribe_for_openai)
    app.get(f"{_OPENAI_PREFIX}models")(service.models)
    app.get(_OPENAI_PREFIX + "models/{name:path}")(service.model)
    app.websocket("/stream")(service.stream)
    app.exception_handler(HTTPException)(_error_reply)
    return app
