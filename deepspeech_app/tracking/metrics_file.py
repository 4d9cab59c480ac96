"""metrics.jsonl, kept up to date while the run goes on."""

from pathlib import Path

from deepspeech_app.storage.local import write_text
from deepspeech_app.training.reports import StepReport, Tracker, ValidationReport


class MetricsFile(Tracker):
    def __init__(self, path: Path, history: list[str]) -> None:
        """`history` is the run's live list of lines."""
        self._path, self._history = path, history
        self._rewrite()  # drops the steps that a kill has undone

    def _rewrite(self) -> None:
        write_text(self._path, "".join(self._history))
        self._file = self._path.open("ab", buffering=0)
        self._written = len(self._history)

    def step(self, report: StepReport) -> None:
        self._write_new_lines()

    def validation(self, report: ValidationReport) -> None:
        self._write_new_lines()

    def finish(self, status: str) -> None:
        self._write_new_lines()

    def _write_new_lines(self) -> None:
        if len(self._history) < self._written:  # it was thinned
            self._file.close()
            self._rewrite()
        if lines := self._history[self._written :]:
            self._file.write("".join(lines).encode())
            self._written += len(lines)

    def close(self) -> None:
        self._file.close()
