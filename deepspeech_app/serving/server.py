"""A recogniser behind HTTP and a WebSocket."""

import asyncio
import time
from collections.abc import Awaitable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import asdict
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from fastapi import FastAPI, Request, WebSocket, WebSocketDisconnect, status
from fastapi.responses import HTMLResponse, JSONResponse, Response
from starlette.datastructures import FormData, UploadFile
from starlette.exceptions import HTTPException

from deepspeech_app.audio.decode import RATES
from deepspeech_app.audio.samples import Samples
from deepspeech_app.audio.source import SUFFIXES
from deepspeech_app.config.inference import ServeConfig
from deepspeech_app.decoding.decoder import Decoder
from deepspeech_app.decoding.transcript import Transcript
from deepspeech_app.errors import UserError
from deepspeech_app.inference.recogniser import Recogniser
from deepspeech_app.serving import openai_api
from deepspeech_app.serving.origins import OwnSiteOnly
from deepspeech_app.serving.patience import Patience
from deepspeech_app.serving.scheduling import SHORT_SECONDS, Scheduler
from deepspeech_app.serving.uploads import UploadedAudio, received_form, too_long

MESSAGE_BYTES = 1 << 20  # the largest WebSocket message
_OPENAI_PREFIX = "/v1/"
_MIN_STREAM_SPEED = 0.1  # of real time, so that a client may leave out the pauses
_MIN_CHUNK_SECONDS = 0.01  # the time spent on less audio counts against its sender


class _Service:
    """The routes' handlers, and what they share."""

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
                audio = self._audio(form)
                for name in form:
                    if name not in ("file", "hotwords"):
                        raise HTTPException(400, f"The field `{name:.40}` is not supported.")
                phrases = [*form.getlist("hotwords"), *request.query_params.getlist("hotwords")]
                transcript = await _while_connected(request, self._recognise(audio, phrases))
        reply = _reply(transcript, audio.warnings)
        if audio.sound_delay:
            reply["sound_delay"] = round(audio.sound_delay, 3)
        return JSONResponse(reply)

    async def transcribe_for_openai(self, request: Request) -> Response:
        with self._queue_slot():
            async with received_form(request, self._config.max_upload_mb) as form:
                alphabet = self._recogniser.decoder.alphabet
                options = openai_api.read_options(form, alphabet)
                audio = self._audio(form)
                work = self._recognise(audio, options.phrases)
                transcript = await _while_connected(request, work)
        return openai_api.reply(transcript, audio, options, alphabet)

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
                if isinstance(error, HTTPException) and error.status_code == 503:
                    await socket.close(status.WS_1013_TRY_AGAIN_LATER)
                else:
                    await socket.close(status.WS_1008_POLICY_VIOLATION)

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
            chunk = message.get("bytes")
            if chunk is None:  # any text ends the audio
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

    def _audio(self, form: FormData) -> UploadedAudio:
        upload = form.get("file")
        if not isinstance(upload, UploadFile):
            raise HTTPException(400, "Send the audio as the multipart field `file`.")
        rate = self._recogniser.sample_rate
        return UploadedAudio(upload.file, rate, self._config.max_audio_seconds)

    async def _recognise(self, audio: UploadedAudio, phrases: list[Any]) -> Transcript:
        """Decode enough to tell a short clip from a long recording, and transcribe it as such."""
        blocks = audio.blocks(check_after=SHORT_SECONDS)

        def begin() -> tuple[Decoder, Samples]:
            try:
                decoder = self._recogniser.decoder.with_hotwords(phrases)
            except UserError as error:
                raise HTTPException(400, str(error)) from None
            head = [np.zeros(0, np.float32)]
            for block in blocks:
                head.append(block)
                if audio.seconds > SHORT_SECONDS:
                    break
            return decoder, np.concatenate(head)

        decoder, head = await asyncio.wrap_future(self._readers.submit(begin))
        if audio.seconds <= SHORT_SECONDS:
            return await self._scheduler.transcribe_short(head, decoder)
        return await self._scheduler.transcribe_long(chain([head], blocks), decoder)


async def _while_connected(request: Request, work: Awaitable[Transcript]) -> Transcript:
    """Await the work, and cancel it if the client leaves."""
    task = asyncio.ensure_future(work)
    leaving = asyncio.ensure_future(request.receive())  # after the body, no other message can come
    try:
        await asyncio.wait([task, leaving], return_when=asyncio.FIRST_COMPLETED)
        if not task.done():
            raise HTTPException(408, "The client has gone.")
        return task.result()
    finally:
        task.cancel()
        leaving.cancel()


def _reply(transcript: Transcript, warnings: Sequence[str] = ()) -> dict[str, Any]:
    return {
        "status": "OK",
        "transcription": transcript.text,
        "words": [asdict(word) for word in transcript.words],
        "alternatives": [each.text for each in transcript.alternatives],
        "warnings": warnings,
    }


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
