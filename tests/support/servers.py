"""The transcription server in a thread of the test's own process, with a random network."""

import io
import socket
import threading
from contextlib import contextmanager
from dataclasses import replace

import soundfile
import uvicorn

from deepspeech_app.config.decoding import LmConfig
from deepspeech_app.config.inference import LoadConfig, ServeConfig
from deepspeech_app.config.model import UnidirectionalConfig
from deepspeech_app.config.text import TextConfig
from deepspeech_app.decoding.decoder import build_decoder
from deepspeech_app.serving.server import make_app
from deepspeech_app.text.alphabet import Alphabet
from tests.support.loopback import wait_until
from tests.support.media import speech_like
from tests.support.models import random_recogniser

LABELS = ("", "a", "b", "c")


@contextmanager
def serving(address="127.0.0.1", language=None, **settings):
    """Gives its host and port. It is told that it has `address`, but always listens on loopback."""
    alphabet = Alphabet(LABELS, TextConfig(language=language))
    decoder = build_decoder(alphabet, 0.03, LmConfig(hotword_weight=9))
    recogniser = replace(random_recogniser(UnidirectionalConfig), decoder=decoder)
    config = ServeConfig(model=LoadConfig(model_path="unused"), **settings)
    server = uvicorn.Server(uvicorn.Config(make_app(recogniser, config, address), log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            wait_until(lambda: server.started)
            yield f"127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


def wav(seconds):
    file = io.BytesIO()
    soundfile.write(file, speech_like(seconds, 16_000), 16_000, format="WAV")
    return file.getvalue()
