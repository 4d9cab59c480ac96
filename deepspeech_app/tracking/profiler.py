"""torch's profiler over a range of steps: a table, and a trace for chrome://tracing."""

import logging
import tempfile
from pathlib import Path

import torch

from deepspeech_app.tracking.run_info import RunInfo
from deepspeech_app.training.reports import StepReport, Tracker

log = logging.getLogger(__name__)

_TABLE = "profile.txt"
_TRACE = "profile_trace.json"


class StepProfiler(Tracker):
    """Profiles `visualization.profile_steps`, and writes what it found in the run's folder."""

    def __init__(self, run: RunInfo) -> None:
        self._first, self._last = run.config.visualization.profile_steps
        self._folder = run.folder
        self._profile: torch.profiler.profile | None = None
        if run.steps_done >= self._last:
            log.warning("visualization.profile_steps: the run is already past step %d.", self._last)
        self._before(run.steps_done + 1)

    def step(self, report: StepReport) -> None:
        self._before(report.step + 1)

    def _before(self, step: int) -> None:
        if not self._first <= step <= self._last:
            self.close()
        elif self._profile is None:
            self._profile = torch.profiler.profile(record_shapes=True)
            self._profile.start()

    def close(self) -> None:
        profile = self._profile
        if profile is None:
            return
        self._profile = None
        profile.stop()
        column = "self_device_time_total" if torch.cuda.is_initialized() else "self_cpu_time_total"
        table = profile.key_averages().table(sort_by=column, row_limit=40)
        self._folder.put_file(_TABLE, table.encode())
        with tempfile.TemporaryDirectory() as folder:
            profile.export_chrome_trace(f"{folder}/{_TRACE}")
            self._folder.put_file(_TRACE, Path(folder, _TRACE).read_bytes())
        log.info("Wrote %s and %s in the run's folder.", _TABLE, _TRACE)
