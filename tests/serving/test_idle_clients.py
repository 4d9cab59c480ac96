import json
import select
import time
from contextlib import closing, suppress
from http.client import HTTPConnection

import pytest
import requests
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from deepspeech_app.inference.recogniser import Stream
from deepspeech_app.serving import patience
from tests.support.loopback import wait_until
from tests.support.servers import serving, wav

IDLE = 0.5
GIVE_UP = 20


@pytest.fixture(scope="module")
def _server():
    with serving(max_queue=1) as server:
        assert upload(server).ok  # the first call is slow
        yield server


@pytest.fixture
def server(_server, monkeypatch):
    """Each test ends by checking that its client has given up the only place."""
    monkeypatch.setattr(patience, "IDLE_SECONDS", IDLE)
    yield _server
    monkeypatch.undo()
    assert upload(_server).ok


def upload(server):
    return requests.post(f"http://{server}/transcribe", files={"file": wav(0.2)})


@pytest.mark.parametrize(("size", "pause"), [(0, 0.05), (0, 0), (2, 0.05)])
def test_a_websocket_that_sends_empty_or_tiny_messages_is_dropped(server, size, pause):
    give_up = time.monotonic() + GIVE_UP
    with connect(f"ws://{server}/stream") as socket:
        reply = {"partial": ""}
        while "partial" in reply and time.monotonic() < give_up:
            time.sleep(pause)
            with suppress(ConnectionClosed):
                socket.send(bytes(size))
            reply = json.loads(socket.recv())
    assert reply == {"status": "error", "message": "Too little audio came in time."}


def test_audio_sent_earlier_buys_no_long_silence(server):
    with connect(f"ws://{server}/stream") as socket:
        socket.send(bytes(32_000 * 5))
        socket.recv()
        assert upload(server).status_code == 503
        assert json.loads(socket.recv(GIVE_UP))["status"] == "error"


def test_a_live_stream_outlasts_the_limit_even_if_the_server_is_slow(server, monkeypatch):
    feed = Stream.feed
    with connect(f"ws://{server}/stream") as socket:
        for number in range(8):
            if number == 6:
                monkeypatch.setattr(Stream, "feed", lambda *given: time.sleep(IDLE) or feed(*given))
            time.sleep(0.1)
            socket.send(bytes(640 if number >= 6 else 3200))
            assert "partial" in json.loads(socket.recv())
        socket.send("end")
        assert json.loads(socket.recv())["status"] == "OK"


@pytest.mark.parametrize(("piece", "status"), [(0, 408), (1, 408), (2000, 200)])
def test_an_upload_that_stalls_or_trickles_is_dropped_and_a_slow_one_is_not(server, piece, status):
    request = requests.Request("POST", f"http://{server}", files={"file": wav(1)}).prepare()
    pieces = (request.body[n * piece : (n + 1) * piece] for n in range(20 * GIVE_UP))
    with closing(HTTPConnection(server, timeout=GIVE_UP)) as connection:
        connection.request("POST", "/transcribe", headers=request.headers)

        def send_until_answered():
            connection.send(next(pieces))
            return select.select([connection.sock], [], [], 0.05)[0]

        wait_until(send_until_answered, GIVE_UP)
        assert connection.getresponse().status == status
