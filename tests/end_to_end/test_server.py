import io
import json
import re
import signal
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import requests
import soundfile
from websockets.sync.client import connect

import deepspeech_app
from tests.support.loopback import wait_until
from tests.support.processes import Process

BARELY_TRAINED = ("training.max_steps=1", "optim.learning_rate=1e-6")


def start_server(uninterrupted, corpus, *options, kind="unidirectional"):
    """Gives the process, with its `url` and the `text` that it should hear in val0.wav."""
    model = uninterrupted(*BARELY_TRAINED, f"model={kind}")
    server = Process("serve", f"model.model_path={model}", "port=0", *options)
    wait_until(lambda: "Listening" in server.err or server.code)
    server.url = re.search(r"http://127\.0\.0\.1:\d+", server.err)[0]
    server.text = deepspeech_app.load(model).transcribe(corpus / "val0.wav").text
    assert server.text
    return server


@pytest.fixture
def serve(uninterrupted, corpus):
    return partial(start_server, uninterrupted, corpus)


def post(server, data):
    return requests.post(f"{server.url}/transcribe", files={"file": ("a.wav", data)})


def test_many_clients_get_the_offline_transcript_and_sigterm_ends_it(serve, corpus):
    server, clip = serve(), (corpus / "val0.wav").read_bytes()
    with ThreadPoolExecutor(32) as pool:
        replies = [reply.json() for reply in pool.map(lambda _: post(server, clip), range(32))]
    assert {(reply["status"], reply["transcription"]) for reply in replies} == {("OK", server.text)}
    server.send(signal.SIGTERM)
    server.wait(143)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1, signal.SIGINT])
def test_a_signal_ends_it_even_as_it_starts(serve, number):
    server = serve()
    server.send(number)
    server.wait(128 + number, seconds=30)
    assert "Stop" not in server.err  # the trainer's messages about steps and saving


def test_bad_uploads_get_their_status_and_leave_the_server_up(serve, corpus):
    server, long = serve("max_upload_mb=0.2", "max_audio_seconds=5"), io.BytesIO()
    soundfile.write(long, np.zeros(16_000 * 60), 16_000, format="FLAC")
    url, clip = f"{server.url}/transcribe", (corpus / "val0.wav").read_bytes()
    multipart = {"Content-Type": "multipart/form-data; boundary=x"}
    endless = [
        b'--x\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n',
        bytes(300_000),
    ]
    replies = [
        (415, post(server, b"not audio")),
        (415, post(server, b"")),
        (415, post(server, b"\0\0\0\x18ftypM4A nonsense")),
        (415, post(server, clip[:24] + (1).to_bytes(4, "little") + clip[28:])),
        (413, post(server, bytes(300_000))),
        (413, requests.post(url, iter(endless), headers=multipart)),
        (413, post(server, long.getvalue())),
        (400, requests.post(url, {"file": "text"})),
        (400, requests.post(url, b"nonsense", headers=multipart)),
        (405, requests.get(url)),
    ]
    assert [reply.status_code for _, reply in replies] == [status for status, _ in replies]
    assert {reply.json()["status"] for _, reply in replies} == {"error"}
    assert requests.get(f"{server.url}/health").json()["clients"] == 0
    assert post(server, clip).json()["transcription"] == server.text
    assert "Traceback" not in server.err


def test_a_websocket_streams_and_holds_a_place_in_the_queue(serve, corpus):
    server, (samples, _) = serve("max_queue=1"), soundfile.read(corpus / "val0.wav", dtype="int16")
    with connect(f"ws{server.url[4:]}/stream?sample_rate=16000") as socket:
        for chunk in np.array_split(samples, 9):
            socket.send(chunk.tobytes())
            assert server.text.startswith(json.loads(socket.recv())["partial"])
        refused = post(server, b"")
        assert (refused.status_code, refused.headers["Retry-After"]) == (503, "1")
        socket.send("end")
        assert json.loads(socket.recv())["transcription"] == server.text


def test_a_websocket_is_told_why_a_model_cannot_stream(serve):
    with connect(f"ws{serve(kind='bidirectional').url[4:]}/stream") as socket:
        assert "bidirectional" in json.loads(socket.recv())["message"]


def test_a_stream_over_the_length_limit_is_refused(serve):
    with connect(f"ws{serve('max_audio_seconds=1').url[4:]}/stream?sample_rate=8000") as socket:
        for expected in ("partial", "message"):
            socket.send(bytes(10_000))
            assert expected in json.loads(socket.recv())
