"""The `serve` command."""

import logging
import socket
from dataclasses import replace

import numpy as np

from deepspeech_app.cli.parsing.hydra_app import Job
from deepspeech_app.config.inference import ServeConfig
from deepspeech_app.errors import SettingError, require
from deepspeech_app.inference.recogniser import open_recogniser
from deepspeech_app.training import signals

log = logging.getLogger(__name__)


def run(config: ServeConfig, job: Job) -> None:
    """Serve a model until a signal comes."""
    uvicorn = require("uvicorn", "serve", "serve")
    for name in ("fastapi", "websockets", "babel"):
        require(name, "serve", "serve")
    from deepspeech_app.serving.server import MESSAGE_BYTES, make_app

    recogniser = open_recogniser(replace(config.model, cache_gb=0), config.lm)
    with _bind(config) as listener:
        if not recogniser.task.is_speech:
            raise SettingError("serve needs a speech model.")

        recogniser.transcribe(np.zeros(recogniser.sample_rate))  # the first call is slow

        async def poll() -> None:
            """Stop on SIGUSR1, and on any signal that came before uvicorn was listening."""
            if signals.received():
                server.should_exit = True

        address, port = listener.getsockname()[:2]
        options = uvicorn.Config(
            make_app(recogniser, config, address),
            callback_notify=poll,
            timeout_notify=0,
            log_level="warning",
            ws_max_size=MESSAGE_BYTES,
            timeout_graceful_shutdown=10,
        )
        server = uvicorn.Server(options)
        host = f"[{config.host}]" if ":" in config.host else config.host
        log.info("Listening on http://%s:%d", host, port)
        signals.only_record()  # uvicorn ends the requests under way, then repeats the signal
        server.run([listener])
    if signals.received():
        raise signals.Preempted(signals.received())


def _bind(config: ServeConfig) -> socket.socket:
    family = socket.AF_INET6 if ":" in config.host else socket.AF_INET
    try:
        return socket.create_server((config.host, config.port), family=family, backlog=512)
    except OSError as error:
        raise SettingError(f"host={config.host} port={config.port}: {error.strerror}.") from error
