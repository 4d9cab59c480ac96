"""metrics.jsonl, kept equal to the history that the checkpoints carry."""

from pathlib import Path

from deepspeech_app.files import write_text
from deepspeech_app.tracking.events import StepReport, Tracker, ValidationReport


class MetricsFile(Tracker):
    def __init__(self, path: Path, history: list[str]) -> None:
        """`history` is the run's live list of lines."""
        write_text(path, "".join(history))  # drops the steps that a kill has undone
        self._file = path.open("ab", buffering=0)
        self._history, self._written = history, len(history)

    def step(self, report: StepReport) -> None:
        self._catch_up()

    def validation(self, report: ValidationReport) -> None:
        self._catch_up()

    def _catch_up(self) -> None:
        if lines := self._history[self._written :]:
            self._file.write("".join(lines).encode())
            self._written += len(lines)

    def close(self) -> None:
        self._file.close()
