"""Live plots on a Visdom server. They are redrawn in full, so a resume cannot break them."""

import logging
import threading
from typing import Any

from deepspeech_app.errors import require
from deepspeech_app.tracking.curves import curves
from deepspeech_app.training.reports import Tracker

log = logging.getLogger(__name__)

_WINDOWS = {"loss": "Loss", "wer": "WER (%)", "cer": "CER (%)", "accuracy": "Accuracy (%)"}
_REDRAW_SECONDS = 2.0
_TIMEOUT_SECONDS = 5.0
_LAST_DRAW_SECONDS = 2.0


class VisdomPlots(Tracker):
    """A background thread makes all requests, so a dead server cannot block training."""

    def __init__(self, server: str, name: str, history: list[str]) -> None:
        self._client_class = _client_class()
        self._server, self._name, self._history = server.rstrip("/"), name, history
        self._closing, self._has_warned = threading.Event(), False
        self._thread = threading.Thread(target=self._work, name="visdom", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        self._thread.join(_LAST_DRAW_SECONDS)
        if self._thread.is_alive():
            self._warn()

    def _work(self) -> None:
        drawn, is_last = 0, False
        while not is_last:
            is_last = self._closing.wait(_REDRAW_SECONDS)
            history = list(self._history)
            try:
                if len(history) != drawn:
                    self._draw(history)
                    drawn = len(history)
            except OSError:
                self._warn()

    def _draw(self, history: list[str]) -> None:
        host, _, port = self._server.rpartition(":")
        client = self._client_class(
            host, port=int(port), env=self._name, raise_exceptions=True, use_incoming_socket=False
        )
        found = curves(history)
        for window, title in _WINDOWS.items():
            traces = [
                {"x": [x for x, _ in curve], "y": [y for _, y in curve], "name": name.split("/")[0]}
                for name, curve in found.items()
                if name.endswith(f"/{window}")
            ]
            # `line` wants equal lengths, and training has more points than validation.
            layout = {"title": title, "xaxis": {"title": "step"}, "showlegend": True}
            data = [trace | {"type": "scatter", "mode": "lines"} for trace in traces]
            if data:
                client._send(
                    {"win": window, "data": data, "layout": layout, "opts": {"title": title}}
                )

    def _warn(self) -> None:
        if not self._has_warned:
            self._has_warned = True
            log.warning("Visdom at %s does not answer. Training continues.", self._server)


def _client_class() -> Any:
    visdom = require("visdom", "visdom", "visualization.visdom=true")
    logging.getLogger("visdom").setLevel(logging.CRITICAL)

    class Client(visdom.Visdom):  # type: ignore[misc, name-defined]
        def _handle_post(self, url: str, data: Any = None) -> Any:
            """The library's method has no timeout."""
            reply = self.session.post(url, data=data or {}, timeout=_TIMEOUT_SECONDS)
            reply.raise_for_status()
            return reply.text

    return Client
