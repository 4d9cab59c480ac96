import io
import json
import re
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import openai
import pysubs2
import pytest
import requests
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from websockets.sync.client import connect

import deepspeech_app
from deepspeech_app.serving.scheduling import choose_batch
from tests.support import media
from tests.support.faults import slow_network
from tests.support.loopback import wait_until
from tests.support.processes import Process

BARELY_TRAINED = ("training.max_steps=1", "optim.learning_rate=1e-6")


def start_server(uninterrupted, corpus, *options, kind="unidirectional", hooks=()):
    """Gives the process, with its `url` and the `text` that it should hear in val0.wav."""
    model = uninterrupted(*BARELY_TRAINED, f"model={kind}")
    server = Process("serve", f"model.model_path={model}", "port=0", *options, hooks=hooks)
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


def test_clips_that_wait_run_in_batches_and_each_gets_its_own_transcript(uninterrupted, corpus):
    model = uninterrupted(*BARELY_TRAINED, "model=bidirectional")
    server = start_server(uninterrupted, corpus, kind="bidirectional", hooks=[slow_network])
    clips, recogniser = sorted(corpus.glob("train*.wav")), deepspeech_app.load(model)
    with ThreadPoolExecutor(len(clips)) as pool:
        replies = list(pool.map(lambda clip: post(server, clip.read_bytes()).json(), clips))
    expected = [recogniser.transcribe(clip).words[-1].end for clip in clips]
    assert [reply["words"][-1]["end"] for reply in replies] == expected
    assert len(set(expected)) > 1
    assert len(Path("batches").read_text().split()) < len(clips) / 2


@given(st.lists(st.integers(0, 200), min_size=1), st.integers(1, 999))
def test_a_batch_has_the_oldest_clip_and_keeps_to_its_budget(lengths, budget):
    batch = choose_batch(lengths, budget)
    padded = len(batch) * max(lengths[index] for index in batch)
    assert batch[0] == 0
    assert len(set(batch)) == len(batch)
    assert len(batch) == 1 or 0.75 * padded <= sum(lengths[index] for index in batch) <= budget


def repeated(corpus, seconds, kind="FLAC"):
    samples, file = soundfile.read(corpus / "val0.wav")[0], io.BytesIO()
    soundfile.write(file, np.resize(samples, seconds * 16_000), 16_000, format=kind)
    return file.getvalue()


def test_a_long_upload_holds_up_no_other_and_ends_when_its_client_leaves(uninterrupted, corpus):
    server = start_server(uninterrupted, corpus, kind="bidirectional", hooks=[slow_network])
    url, clip = f"{server.url}/transcribe", (corpus / "val0.wav").read_bytes()
    long = requests.Request("POST", url, files={"file": repeated(corpus, 1200)}).prepare()

    def clients():
        return requests.get(f"{server.url}/health").json()["clients"]

    with closing(HTTPConnection(urlsplit(url).netloc)) as connection:
        connection.request("POST", "/transcribe", long.body, long.headers)
        wait_until(lambda: len(Path("batches").read_text().split()) > 2)
        assert post(server, clip).json()["transcription"] == server.text
        assert post(server, repeated(corpus, 20)).json()["transcription"]
        assert clients() == 1
    wait_until(lambda: clients() == 0)
    assert sum(map(float, Path("batches").read_text().split())) < 600
    assert "Traceback" not in server.err


def test_a_long_upload_gets_the_offline_transcript(serve, uninterrupted, corpus):
    Path("long.flac").write_bytes(repeated(corpus, 50))
    recogniser = deepspeech_app.load(uninterrupted(*BARELY_TRAINED, "model=bidirectional"))
    reply = post(serve(kind="bidirectional"), Path("long.flac").read_bytes())
    assert reply.json()["transcription"] == recogniser.transcribe("long.flac").text


def test_audio_over_the_limit_is_refused_before_the_network_runs(uninterrupted, corpus):
    options = {"kind": "bidirectional", "hooks": [slow_network]}
    server = start_server(uninterrupted, corpus, "max_audio_seconds=200", **options)
    before = Path("batches").read_text()
    media.encode("long.m4a", np.zeros(210 * 8000, np.float32), "aac", 8000)
    for data in (repeated(corpus, 210), Path("long.m4a").read_bytes()):
        assert post(server, data).status_code == 413
    assert Path("batches").read_text() == before


def test_hotwords_apply_to_their_own_request_alone(serve, corpus):
    server, clip = serve("lm.hotword_weight=9"), (corpus / "val0.wav").read_bytes()

    def ask(hotwords):
        fields = {"hotwords": hotwords}
        return requests.post(f"{server.url}/transcribe", fields, files={"file": clip}).json()

    assert "seven" not in server.text.lower()
    assert "seven" in ask("Seven, seven seven")["transcription"].lower().split()
    by_address = requests.post(f"{server.url}/transcribe?hotwords=seven", files={"file": clip})
    assert "seven" in by_address.json()["transcription"].lower().split()
    assert ask("")["transcription"] == server.text
    assert "cannot write 'żubr'" in ask(["one", "żubr"])["message"]
    with connect(f"ws{server.url[4:]}/stream?hotwords=seven") as socket:
        socket.send(soundfile.read(corpus / "val0.wav", dtype="int16")[0].tobytes())
        socket.recv()
        socket.send("end")
        assert "seven" in json.loads(socket.recv())["transcription"].lower().split()


def test_openais_client_works(serve, corpus):
    server, clip = serve("lm.hotword_weight=9"), corpus / "val0.wav"
    client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused", max_retries=0)
    ask = partial(client.audio.transcriptions.create, model="whisper-1", file=clip)
    assert ask(language="en", temperature=0).text == server.text
    assert ask(response_format="text") == f"{server.text}\n"
    for form in ("srt", "vtt"):
        cues = pysubs2.SSAFile.from_string(ask(response_format=form), format_=form)
        assert "".join(cue.text for cue in cues).replace(" ", "") == server.text.replace(" ", "")
    verbose = ask(response_format="verbose_json", timestamp_granularities=["word", "segment"])
    assert verbose.duration == pytest.approx(soundfile.info(clip).duration, abs=1e-3)
    assert [word.word for word in verbose.words] == server.text.split()
    assert " ".join(segment.text for segment in verbose.segments) == server.text
    for hotwords in ({"prompt": "Żubr said: seven."}, {"extra_body": {"hotwords": ["seven"]}}):
        assert "seven" in ask(**hotwords).text.lower().split()
    raw = client.audio.transcriptions.with_raw_response.create(
        model="a", file=clip, prompt="ż. one"
    )
    assert raw.headers["X-Skipped-Prompt-Clauses"] == "1"
    for refused in ({"temperature": 1.5}, {"stream": True}, {"include": ["logprobs"]}):
        with pytest.raises(openai.BadRequestError, match=next(iter(refused))):
            ask(**refused)
    with pytest.raises(openai.APIStatusError, match="cannot be read as audio") as caught:
        ask(file=b"text")
    assert (caught.value.status_code, caught.value.type) == (415, "invalid_request_error")
