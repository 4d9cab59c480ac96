"""torch's profiler over a range of steps: a table, and a trace for chrome://tracing."""

import logging
import tempfile
from collections.abc import Callable
from pathlib import Path

import torch

from deepspeech_app.training.reports import StepReport, Tracker

log = logging.getLogger(__name__)

TABLE, TRACE = "profile.txt", "profile_trace.json"


class StepProfiler(Tracker):
    def __init__(self, steps: range, steps_done: int, save: Callable[[str, bytes], None]) -> None:
        self._steps, self._save = steps, save
        self._profile: torch.profiler.profile | None = None
        if steps_done >= steps[-1]:
            log.warning("visualization.profile_steps: the run is already past step %d.", steps[-1])
        self._before(steps_done + 1)

    def step(self, report: StepReport) -> None:
        self._before(report.step + 1)

    def _before(self, step: int) -> None:
        if step not in self._steps:
            self.close()
        elif self._profile is None:
            self._profile = torch.profiler.profile(record_shapes=True)
            self._profile.start()

    def close(self) -> None:
        profile, self._profile = self._profile, None
        if profile is None:
            return
        profile.stop()
        column = "self_device_time_total" if torch.cuda.is_initialized() else "self_cpu_time_total"
        self._save(TABLE, profile.key_averages().table(sort_by=column, row_limit=40).encode())
        with tempfile.TemporaryDirectory() as folder:
            profile.export_chrome_trace(f"{folder}/{TRACE}")
            self._save(TRACE, Path(folder, TRACE).read_bytes())
        log.info("Wrote %s and %s in the run's folder.", TABLE, TRACE)
