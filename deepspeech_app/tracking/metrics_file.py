"""metrics.jsonl, kept up to date while the run goes on."""

from collections.abc import Sequence

from deepspeech_app.checkpoint.run_folder import METRICS
from deepspeech_app.storage.local import write_text
from deepspeech_app.tracking.run_info import RunInfo
from deepspeech_app.training.reports import Tracker


class MetricsFile(Tracker):
    """Keeps the file in the run's local folder equal to the history."""

    def __init__(self, run: RunInfo) -> None:
        self._path = run.folder.local / METRICS
        self._length = len(run.history)
        write_text(self._path, "".join(run.history))  # drops the steps that a kill has undone

    def history(self, lines: Sequence[str]) -> None:
        if len(lines) == self._length + 1:
            with self._path.open("ab") as file:
                file.write(lines[-1].encode())
        else:  # it was thinned
            write_text(self._path, "".join(lines))
        self._length = len(lines)
