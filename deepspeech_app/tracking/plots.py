"""curves.png: the loss, the validation scores and the learning rate."""

import io
import logging
import threading
import time
from collections.abc import Sequence

import numpy as np

from deepspeech_app.checkpoint.run_folder import CURVES
from deepspeech_app.errors import StoreError
from deepspeech_app.tracking.curves import curves
from deepspeech_app.tracking.run_info import RunInfo
from deepspeech_app.training.reports import Tracker, ValidationReport

log = logging.getLogger(__name__)

_PANELS = {
    "Loss": ("train/loss", "validation/loss"),
    "Validation (%)": ("validation/wer", "validation/cer", "validation/accuracy"),
    "Learning rate": ("train/lr",),
}
_REDRAW_SECONDS = 60


class CurvesPlot(Tracker):
    """Redraws in a thread of its own, so that neither training nor a checkpoint waits for it."""

    def __init__(self, run: RunInfo) -> None:
        self._folder = run.folder
        self._history: Sequence[str] = run.history
        self._drawn_at = time.monotonic()
        self._drawing = threading.Lock()

    def history(self, lines: Sequence[str]) -> None:
        self._history = lines

    def validation(self, report: ValidationReport) -> None:
        if time.monotonic() - self._drawn_at > _REDRAW_SECONDS and not self._drawing.locked():
            self._drawn_at = time.monotonic()
            threading.Thread(target=self._draw, name="plots", daemon=True).start()

    def finish(self, status: str) -> None:
        self._draw()

    def _draw(self) -> None:
        try:
            with self._drawing:
                self._folder.put_file(CURVES, draw_curves(self._history))
        except StoreError as error:
            log.warning("curves.png was not updated. %s", error)


def smooth(values: Sequence[float]) -> list[float]:
    """A centred moving average over about 5% of the values."""
    half = len(values) // 40
    return [float(np.mean(values[max(0, n - half) : n + half + 1])) for n in range(len(values))]


def draw_curves(history: Sequence[str]) -> bytes:
    """The history's three panels, as a PNG file."""
    from matplotlib.figure import Figure  # slow to import

    found = curves(history)
    figure = Figure(figsize=(12, 3.4))
    margins = {"left": 0.08, "right": 0.98, "bottom": 0.14, "wspace": 0.3}
    for axes, title in zip(figure.subplots(1, 3, gridspec_kw=margins), _PANELS, strict=True):
        for number, name in enumerate(name for name in _PANELS[title] if name in found):
            steps = list(found[name])
            values = list(found[name].values())
            label = name.replace("/", " ")
            if name == "train/loss":
                axes.plot(steps, values, color=f"C{number}", alpha=0.2, linewidth=0.7)
                values = smooth(values)
                label += ", smoothed"
            style = ".-" if len(steps) < 50 else "-"
            axes.plot(steps, values, style, color=f"C{number}", label=label)
            axes.legend(frameon=False, ncols=2, loc="lower center", bbox_to_anchor=(0.5, 0.98))
        axes.set(ylabel=title, xlabel="step", yscale="log" if title == "Loss" else "linear")
        axes.grid(alpha=0.3)
    png = io.BytesIO()
    figure.savefig(png, format="png")
    return png.getvalue()
