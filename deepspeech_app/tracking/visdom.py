"""Live plots on a Visdom server. They are redrawn in full, so a resume cannot break them."""

import json
import logging
import threading
from collections.abc import Sequence
from http.client import HTTPException
from urllib.request import urlopen

from deepspeech_app.tracking.curves import curves
from deepspeech_app.tracking.run_info import RunInfo
from deepspeech_app.training.reports import Tracker

log = logging.getLogger(__name__)

_WINDOWS = {"loss": "Loss", "wer": "WER (%)", "cer": "CER (%)", "accuracy": "Accuracy (%)"}
_REDRAW_SECONDS = 2.0
_TIMEOUT_SECONDS = 5.0
_LAST_DRAW_SECONDS = 2.0


class VisdomPlots(Tracker):
    """Plots from a background thread, so that a dead server cannot block training."""

    def __init__(self, run: RunInfo) -> None:
        self._server = run.config.visualization.visdom_server.rstrip("/")
        self._name = "-".join(run.name_parts) or run.folder.name
        self._history: Sequence[str] = run.history
        self._closing = threading.Event()
        self._has_warned = False
        self._thread = threading.Thread(target=self._work, name="visdom", daemon=True)
        self._thread.start()

    def history(self, lines: Sequence[str]) -> None:
        self._history = lines

    def close(self) -> None:
        self._closing.set()
        self._thread.join(_LAST_DRAW_SECONDS)
        if self._thread.is_alive():
            self._warn()

    def _work(self) -> None:
        drawn: Sequence[str] = ()
        is_last = False
        while not is_last:
            is_last = self._closing.wait(_REDRAW_SECONDS)
            history = self._history
            try:
                if history != drawn:
                    self._draw(history)
                    drawn = history
            except (OSError, HTTPException):
                self._warn()

    def _draw(self, history: Sequence[str]) -> None:
        """Post plots in Plotly's form. Visdom's own client has no timeout."""
        found = curves(history)
        for window, title in _WINDOWS.items():
            line = {"type": "scatter", "mode": "lines"}
            data = [
                line | {"x": list(curve), "y": list(curve.values()), "name": name.split("/")[0]}
                for name, curve in found.items()
                if name.endswith(f"/{window}")
            ]
            layout = {"title": title, "xaxis": {"title": "step"}, "showlegend": True}
            plot = {"win": window, "data": data, "layout": layout, "opts": {"title": title}}
            if data:
                body = json.dumps(plot | {"eid": self._name}).encode()
                urlopen(f"{self._server}/events", body, _TIMEOUT_SECONDS).close()

    def _warn(self) -> None:
        if not self._has_warned:
            self._has_warned = True
            log.warning("Visdom at %s does not answer. Training continues.", self._server)
