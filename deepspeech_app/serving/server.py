"""A recogniser behind HTTP and a WebSocket."""

import asyncio
from collections.abc import Awaitable, Iterator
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
from deepspeech_app.config.commands import ServeConfig
from deepspeech_app.errors import UserError
from deepspeech_app.inference.decoder import Decoder
from deepspeech_app.inference.recogniser import Recogniser
from deepspeech_app.inference.transcript import Transcript
from deepspeech_app.serving import openai_api
from deepspeech_app.serving.scheduling import SHORT_SECONDS, Scheduler
from deepspeech_app.serving.uploads import IDLE_SECONDS, UploadedAudio, received_form, too_long

Timed = tuple[Transcript, float]  # with the audio's length in seconds

MESSAGE_BYTES = 1 << 20  # the largest WebSocket message
_OPENAI_PREFIX = "/v1/"
_CLOSE_REFUSED, _CLOSE_TRY_LATER = 1008, 1013


class _Service:
    def __init__(self, recogniser: Recogniser, config: ServeConfig) -> None:
        self._recogniser, self._config, self._clients = recogniser, config, 0
        self._scheduler = Scheduler(recogniser, config.lm.lm_workers)
        self._readers = ThreadPoolExecutor(config.max_queue)  # so a slow file holds up no other

    async def page(self) -> HTMLResponse:
        return HTMLResponse(Path(__file__).with_name("page.html").read_text(encoding="utf-8"))

    async def health(self) -> JSONResponse:
        streams = self._recogniser.model.why_no_streaming() is None
        return JSONResponse({"status": "OK", "clients": self._clients, "streams": streams})

    async def transcribe(self, request: Request) -> JSONResponse:
        with self._queue_slot():
            async with received_form(request, self._config.max_upload_mb) as form:
                phrases = [*form.getlist("hotwords"), *request.query_params.getlist("hotwords")]
                work = self._transcribe_upload(form, phrases)
                transcript, _ = await _while_connected(request, work)
        return JSONResponse(_reply(transcript))

    async def transcribe_for_openai(self, request: Request) -> Response:
        with self._queue_slot():
            async with received_form(request, self._config.max_upload_mb) as form:
                options = openai_api.read_options(form, self._recogniser.decoder.alphabet)
                work = self._transcribe_upload(form, options.phrases)
                return openai_api.reply(*await _while_connected(request, work), options)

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
        hotwords, received = socket.query_params.getlist("hotwords"), 0
        in_turn, limit = self._scheduler.between_batches, self._config.max_audio_seconds
        stream = await in_turn(self._recogniser.stream, int(given), hotwords)
        while True:
            message = await asyncio.wait_for(socket.receive(), IDLE_SECONDS)
            if message["type"] == "websocket.disconnect":
                raise WebSocketDisconnect
            if (chunk := message.get("bytes")) is None:  # any text ends the audio
                await socket.send_json(_reply(await in_turn(stream.finish)))
                return
            received += len(chunk)
            if received / 2 / int(given) > limit:
                raise too_long(limit)
            await socket.send_json({"partial": await in_turn(stream.feed, chunk)})

    @contextmanager
    def _queue_slot(self) -> Iterator[None]:
        if self._clients >= self._config.max_queue:
            raise HTTPException(503, "The queue is full. Try again shortly.", {"Retry-After": "1"})
        self._clients += 1
        try:
            yield
        finally:
            self._clients -= 1

    async def _transcribe_upload(self, form: FormData, phrases: list[Any]) -> Timed:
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
            return await self._scheduler.transcribe_short(head, decoder), audio.seconds
        return await self._scheduler.transcribe_long(chain([head], blocks), decoder), audio.seconds


async def _while_connected(request: Request, work: Awaitable[Timed]) -> Timed:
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


def _reply(transcript: Transcript) -> dict[str, Any]:
    reply = {"status": "OK", "transcription": transcript.text}
    others = [each.text for each in transcript.alternatives]
    words = [
        {"text": word.text, "start": word.start, "end": word.end, "confidence": word.confidence}
        for word in transcript.words
    ]
    return reply | {"words": words, "alternatives": others}


def make_app(recogniser: Recogniser, config: ServeConfig) -> FastAPI:
    app, service = FastAPI(openapi_url=None), _Service(recogniser, config)
    app.get("/")(service.page)
    app.get("/health")(service.health)
    app.post("/transcribe")(service.transcribe)
    app.post(f"{_OPENAI_PREFIX}audio/transcriptions")(service.transcribe_for_openai)
    app.websocket("/stream")(service.stream)

    @app.exception_handler(HTTPException)
    async def explain(request: Request, error: HTTPException) -> JSONResponse:
        body = {"status": "error", "message": error.detail}
        if request.url.path.startswith(_OPENAI_PREFIX):
            body = openai_api.error_body(error)
        return JSONResponse(body, error.status_code, error.headers)

    return app
