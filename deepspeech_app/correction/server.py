"""The page's server. It answers only below a secret path, and only to that page."""

import io
import json
import logging
import re
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from secrets import compare_digest
from typing import Any

import numpy as np
import soundfile

from deepspeech_app.audio.decode import read_audio
from deepspeech_app.clip import Clip
from deepspeech_app.correction.listing import describe_row, listing, special_letters
from deepspeech_app.correction.session import STATES, ConflictError, Edit, Row, Session
from deepspeech_app.errors import SettingError, UserError
from deepspeech_app.evaluation.pages import SHARED

log = logging.getLogger(__name__)

Json = dict[str, Any]

_RATE = 16_000
_CONTEXT_SECONDS = 3.0  # on each side of a segment, for its edges to move into
_SHORTEST_SECONDS = 0.05
_MAX_BODY_BYTES = 4_000_000
_PEAK = 0.9
_MAX_GAIN = 30.0
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?")  # a tunnel may change the port
_UNWRITABLE = re.compile("[\x00\ud800-\udfff]")  # a manifest with these could not be read
_PAGE = Path(__file__).with_name("page")
_FILES = {path.name: path for folder in (SHARED, _PAGE) for path in folder.iterdir()}
_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; media-src blob:; img-src data:; "
    "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


@dataclass
class Workshop:
    """What the server works with. The model comes later, since it is slow to load."""

    session: Session
    title: str
    review: Callable[[Clip], list[Json]] | None = None
    letters: list[str] = field(default_factory=list)  # the model's
    is_ready: threading.Event = field(default_factory=threading.Event)
    is_finished: threading.Event = field(default_factory=threading.Event)


class Server(ThreadingHTTPServer):
    """It listens on loopback."""

    def __init__(self, workshop: Workshop, port: int) -> None:
        self.workshop = workshop
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except OSError as error:
            raise SettingError(f"port={port}: {error.strerror}. Give another.") from error

    @property
    def address(self) -> str:
        """The page's."""
        return f"http://127.0.0.1:{self.server_port}/{self.workshop.session.secret}/"


class _RefusedError(Exception):
    """Its arguments are a status, and the reason."""


class _Handler(BaseHTTPRequestHandler):
    server: Server
    timeout = 60

    def do_GET(self) -> None:
        self._answer(self._get)

    def do_POST(self) -> None:
        self._answer(self._post)

    def log_message(self, format: str, *args: Any) -> None:
        """Requests are not logged."""

    def _answer(self, work: Callable[[list[str]], None]) -> None:
        with suppress(ConnectionError):  # the tab was closed
            try:
                work(self._own_route())
            except _RefusedError as refusal:
                status, reason = refusal.args
                self._send_json({"error": reason}, status)
            except (UserError, OSError) as error:
                self._send_json({"error": str(error)}, HTTPStatus.INTERNAL_SERVER_ERROR)

    def _own_route(self) -> list[str]:
        """The path's parts after the secret."""
        host = self.headers.get("Host", "")
        is_own = self.headers.get("Origin") in (None, f"http://{host}")
        secret, *route = self.path.partition("?")[0].removeprefix("/").split("/")
        has_secret = compare_digest(secret.encode(), self.server.workshop.session.secret.encode())
        if not (_LOOPBACK.fullmatch(host) and is_own and has_secret and route):
            raise _RefusedError(HTTPStatus.FORBIDDEN, "Open the address that the command printed.")
        return route

    def _row(self, name: str) -> Row:
        if name not in self.server.workshop.session.rows:
            raise _RefusedError(HTTPStatus.NOT_FOUND, "The manifest has no such row.")
        return self.server.workshop.session.rows[name]

    def _get(self, route: list[str]) -> None:
        workshop = self.server.workshop
        match route:
            case [name] if path := _FILES.get(name or "page.html"):
                self._send(path.read_bytes(), f"{_TYPES[path.suffix]}; charset=utf-8")
            case ["rows"]:
                self._send_json(listing(workshop.session, workshop.title, workshop.letters))
            case ["letters"]:
                workshop.is_ready.wait()
                self._send_json({"letters": special_letters(workshop.session, workshop.letters)})
            case ["scores"]:
                scores = [row.suspicion for row in workshop.session.rows.values()]
                self._send_json({"scores": scores})
            case ["rows", name]:
                self._send_json(describe_row(self._row(name)))
            case ["rows", name, "audio"]:
                start, sound = _with_context(self._row(name))
                self._send(sound, "audio/wav", more={"X-Start": str(start)})
            case ["rows", name, "review"]:
                self._send_review(self._row(name))
            case _:
                raise _RefusedError(HTTPStatus.NOT_FOUND, "There is no such page.")

    def _send_review(self, row: Row) -> None:
        workshop = self.server.workshop
        workshop.is_ready.wait()
        assert workshop.review
        clip = row.edited(row.original)
        marks = workshop.review(clip)
        self._send_json({"text": clip.text, "start": clip.cut[0], "marks": marks})

    def _post(self, route: list[str]) -> None:
        workshop = self.server.workshop
        body = self._body()
        match route:
            case ["rows", name]:
                row = self._row(name)
                try:
                    workshop.session.save(row, _checked_edit(body, row), body.get("version", -1))
                except ConflictError:
                    self._send_json(describe_row(row), HTTPStatus.CONFLICT)
                else:
                    self._send_json(describe_row(row))
            case ["place"]:
                workshop.session.note_place({key: str(body.get(key)) for key in ("id", "order")})
                self._send_json({})
            case ["finish"]:
                self._send_json({})
                workshop.is_finished.set()
            case _:
                raise _RefusedError(HTTPStatus.NOT_FOUND, "There is no such page.")

    def _body(self) -> Json:
        with suppress(ValueError):
            size = int(self.headers.get("Content-Length", ""))
            body = json.loads(self.rfile.read(size)) if 0 <= size <= _MAX_BODY_BYTES else None
            if isinstance(body, dict):
                return body
        raise _RefusedError(HTTPStatus.BAD_REQUEST, "The request is too large, or is not JSON.")

    def _send_json(self, value: Json, status: int = HTTPStatus.OK) -> None:
        self._send(json.dumps(value).encode(), "application/json", status)

    def _send(
        self,
        body: bytes,
        kind: str,
        status: int = HTTPStatus.OK,
        more: dict[str, str] | None = None,
    ) -> None:
        self.send_response(status)
        headers = _HEADERS | {"Content-Type": kind, "Content-Length": str(len(body))}
        for name, value in (headers | (more or {})).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)


def _checked_edit(body: Json, row: Row) -> Edit:
    match [body.get(name) for name in Edit._fields]:
        case [str(text), int() | float() as start, int() | float() as end, str(state)]:
            edit = Edit(_UNWRITABLE.sub("\ufffd", text), start, end, state)
        case _:
            raise _RefusedError(HTTPStatus.BAD_REQUEST, "The edit lacks a text, times or a state.")
    has_moved = (start, end) != (row.edit.start, row.edit.end)
    has_room = 0 <= start <= end - _SHORTEST_SECONDS < 1e9 and not row.original.member
    if state not in STATES or (has_moved and not has_room):
        raise _RefusedError(HTTPStatus.BAD_REQUEST, "The edit's times or state are not possible.")
    return edit


def _with_context(row: Row) -> tuple[float, bytes]:
    """A WAV file of the row and what is round it, and the second at which that starts."""
    clip = row.original
    start = 0.0
    if not clip.member:
        start = max(round(row.edit.start - _CONTEXT_SECONDS, 3), 0.0)
        clip = clip._replace(offset=start, duration=row.edit.end + _CONTEXT_SECONDS - start)
    samples = read_audio(clip, _RATE)
    gain = _PEAK / np.abs(samples).max(initial=_PEAK / _MAX_GAIN)
    file = io.BytesIO()
    soundfile.write(file, gain * samples, _RATE, "PCM_16", format="WAV")
    return start, file.getvalue()
