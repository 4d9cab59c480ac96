"""The progress of training, and a few lines for each validation."""

import logging
import math
from collections import deque
from statistics import fmean

from deepspeech_app.terminal import ProgressBar
from deepspeech_app.tracking.run_info import RunInfo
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
    """Tells the person at the terminal how far the run is, and how well it does."""

    def __init__(self, run: RunInfo) -> None:
        self._limits = run.config.training
        self._latest: StepReport | None = None
        self._recent: deque[StepReport] = deque(maxlen=50)
        self._bar = ProgressBar()

    def step(self, report: StepReport) -> None:
        self._latest = report
        if not report.skipped:
            self._recent.append(report)
        elif report.loss_scale == 1 or not math.isfinite(report.loss):
            # Under loss scaling, an overflow in the gradients alone is routine.
            log.warning("Step %d was skipped: its loss or gradient is not finite.", report.step)
        self._bar.show(report.progress, self._place(report), *self._loss_and_speed())

    def validation(self, report: ValidationReport) -> None:
        self._bar.postpone_line()
        scores = describe_scores(report.metrics)
        if report.is_best:
            scores += ", a new best"
        if report.event == "average":
            log.info("Average of the best models: %s", scores)
            return
        if self._recent:
            scores += " | " + ", ".join([*self._loss_and_speed(), *self._bar.time_left()])
        log.info("%s: %s", self._place(report).capitalize(), scores)
        for name, metrics in report.sets.items():
            log.info("    %s: %s", name, describe_scores(metrics))
        for sample in report.samples:
            log.info('    "%s" -> "%s"', _shorten(sample.reference), _shorten(sample.hypothesis))

    def close(self) -> None:
        self._bar.close()

    def _place(self, report: StepReport | ValidationReport) -> str:
        """The epoch and the step, with a total for the one that will end the run."""
        max_steps = self._limits.max_steps
        by_epochs = f"epoch {report.epoch}/{self._limits.epochs}, step {report.step}"
        if not max_steps:
            return by_epochs
        if not self._latest:  # resumed just before a validation, so the pace is not known yet
            return f"epoch {report.epoch}, step {report.step}"
        # The progress is the share of whichever limit is nearer.
        if self._latest.progress > self._latest.step / max_steps:
            return by_epochs
        return f"epoch {report.epoch}, step {report.step}/{max_steps}"

    def _loss_and_speed(self) -> list[str]:
        if not self._recent:
            return []
        loss = fmean(step.loss for step in self._recent)
        audio_seconds = sum(step.audio_seconds for step in self._recent)
        seconds = sum(step.seconds for step in self._recent)
        return [f"train loss {loss:.2f}", f"{audio_seconds / seconds:.0f} audio s/s"]


def _shorten(text: str, limit: int = 60) -> str:
    return text if len(text) <= limit else text[: limit - 3] + "..."


def describe_scores(metrics: dict[str, float]) -> str:
    """Scores in words, as in "WER 12.50%, CER 3.10%"."""
    return ", ".join(_LABELS.get(name, name + " {:.2f}").format(v) for name, v in metrics.items())
