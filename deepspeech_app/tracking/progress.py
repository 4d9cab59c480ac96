"""The progress bar, and a few lines for each validation."""

import logging
import math
import time
from collections import deque
from statistics import fmean

from deepspeech_app.terminal import LOG_LINE_SECONDS, Bar, format_duration
from deepspeech_app.training.reports import StepReport, Tracker, ValidationReport

log = logging.getLogger(__name__)

_LABELS = {
    "loss": "val loss {:.2f}",
    "wer": "WER {:.2f}%",
    "cer": "CER {:.2f}%",
    "accuracy": "median accuracy {:.2f}%",
    "mean_accuracy": "mean {:.2f}%",
    "empty": "{:.0f}% empty",
}


class ProgressDisplay(Tracker):
    def __init__(self, epochs: int, max_steps: int | None) -> None:
        self._epochs = epochs
        self._max_steps = max_steps
        self._latest: StepReport | None = None
        self._recent: deque[StepReport] = deque(maxlen=50)
        self._first: tuple[float, float] | None = None  # time and progress, after the first step
        self._last_line = time.monotonic()
        self._bar = Bar()

    def step(self, report: StepReport) -> None:
        now = time.monotonic()
        self._latest = report
        self._first = self._first or (now, report.progress)
        if not report.skipped:
            self._recent.append(report)
        elif report.loss_scale == 1 or not math.isfinite(report.loss):
            # Under loss scaling, an overflow in the gradients alone is routine.
            log.warning("Step %d was skipped: its loss or gradient is not finite.", report.step)
        if self._bar.is_due:
            self._bar.draw(report.progress, self._status(report))
        elif not self._bar.is_shown and now - self._last_line > LOG_LINE_SECONDS:
            self._last_line = now
            log.info("%.0f%%  %s", 100 * report.progress, self._status(report))

    def _status(self, report: StepReport) -> str:
        return "  ".join([self._place(report), *self._speed_and_time_left()])

    def _place(self, report: StepReport | ValidationReport) -> str:
        """The epoch and the step, with a total for the one that will end the run."""
        by_epochs = f"epoch {report.epoch}/{self._epochs}, step {report.step}"
        if not self._max_steps:
            return by_epochs
        if not self._latest:  # resumed just before a validation, so the pace is not known yet
            return f"epoch {report.epoch}, step {report.step}"
        # The progress is the share of whichever limit is nearer.
        if self._latest.progress > self._latest.step / self._max_steps:
            return by_epochs
        return f"epoch {report.epoch}, step {report.step}/{self._max_steps}"

    def _speed_and_time_left(self) -> list[str]:
        if not self._recent or not self._first:
            return []
        speed = sum(r.audio_seconds for r in self._recent) / sum(r.seconds for r in self._recent)
        parts = [f"train loss {fmean(r.loss for r in self._recent):.2f}", f"{speed:.0f} audio s/s"]
        (start, before), progress = self._first, self._recent[-1].progress
        if before < progress < 1:
            left = (time.monotonic() - start) * (1 - progress) / (progress - before)
            parts.append(f"{format_duration(left)} left")
        return parts

    def validation(self, report: ValidationReport) -> None:
        self._last_line = time.monotonic()
        scores = describe_scores(report.metrics)
        if report.is_best:
            scores += ", a new best"
        if report.event == "average":
            log.info("Average of the best models: %s", scores)
            return
        heading = self._place(report).capitalize()
        speed = ", ".join(self._speed_and_time_left())
        log.info("%s: %s", heading, " | ".join(filter(None, [scores, speed])))
        for name, metrics in report.sets.items():
            log.info("    %s: %s", name, describe_scores(metrics))
        for sample in report.samples:
            log.info('    "%s" -> "%s"', *map(_shortened, (sample.reference, sample.hypothesis)))

    def close(self) -> None:
        self._bar.close()


def _shortened(text: str, limit: int = 60) -> str:
    return text if len(text) <= limit else text[: limit - 3] + "..."


def describe_scores(metrics: dict[str, float]) -> str:
    return ", ".join(_LABELS.get(name, name + " {:.2f}").format(v) for name, v in metrics.items())
