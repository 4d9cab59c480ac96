"""When a run is saved, and what a save writes. Only rank 0 saves, and it needs no other rank."""

import math
import time
from dataclasses import dataclass
from typing import Any

import numpy as np

from deepspeech_app.checkpoint import names
from deepspeech_app.checkpoint.model import Contents, describe_model
from deepspeech_app.checkpoint.run_folder import RunFolder
from deepspeech_app.checkpoint.snapshot import is_finite
from deepspeech_app.checkpoint.store import put_text
from deepspeech_app.checkpoint.writer import BackgroundWriter
from deepspeech_app.config.identity import flatten
from deepspeech_app.errors import DivergedError
from deepspeech_app.tracking.picture import draw_curves
from deepspeech_app.training import preemption
from deepspeech_app.training.run import Run
from deepspeech_app.training.state import Results

_REDRAW_SECONDS = 30


@dataclass
class _Save:
    contents: Contents
    result: dict[str, Any] | None


class Checkpoints:
    def __init__(self, run: Run, folder: RunFolder | None, is_saved: bool) -> None:
        """`folder` is None on other ranks; `is_saved` says that it already holds this state."""
        self._run, self._folder, self._config = run, folder, run.config.checkpointing
        self._writer = BackgroundWriter(self._write)
        # The step and the length of the history in the newest checkpoint in the folder.
        moment = run.state.position.step, len(run.state.results.history)
        self._saved = moment if is_saved else None
        self._saved_step, self._saved_at = run.state.position.step, time.monotonic()
        self._published: dict[str, Any] = {}  # which model each file is known to hold
        self._drawn_at = -math.inf
        clip_seconds = float(np.percentile(run.data.train.durations, 99))
        self._model = describe_model(run.state.model, run.data.alphabet, clip_seconds)
        self._run_facts = {"settings": flatten(run.config), "data": run.data.fingerprints}

    def save_if_due(self) -> None:
        self._writer.raise_failure()
        step, config = self._run.state.position.step, self._config
        every, interval = config.checkpoint_per_iteration, config.checkpoint_seconds
        by_steps = every and step % every == 0
        by_time = interval and time.monotonic() - self._saved_at >= interval
        if step > self._saved_step and (by_steps or by_time):
            self._save()

    def save_after_validation(self) -> None:
        if self._config.checkpoint and not self._run.is_finished:
            self._save()

    def finish(self, result: dict[str, Any] | None) -> None:
        """Save what is not saved yet, then the result, and wait until both are safe."""
        self._save(result)
        self._writer.wait(in_a_hurry=lambda: preemption.received() or not self._run.is_finished)

    def close(self) -> None:
        self._writer.close()

    def _save(self, result: dict[str, Any] | None = None) -> None:
        if self._folder is None:
            return
        if not self._folder.is_remote:
            self._writer.wait()  # a disk is worth waiting for: every checkpoint asked for is made

        def make(spare: _Save | None) -> _Save:
            state = self._run.state.snapshot(spare.contents if spare else None)
            return _Save(self._model | self._run_facts | state, result)

        self._writer.submit(make)
        self._saved_step, self._saved_at = self._run.state.position.step, time.monotonic()

    def _write(self, save: _Save) -> None:
        """In the background: the checkpoint, then the files that follow from it, then pruning."""
        folder, contents = self._folder, save.contents
        assert folder is not None
        step, results = contents["position"]["step"], Results.from_plain(contents["results"])
        if (step, len(results.history)) == self._saved:
            folder.check_claim()
        elif is_finite([contents["state_dict"], contents["optimizer"]]):
            folder.add_checkpoint(contents)
            self._saved = step, len(results.history)
        else:
            raise DivergedError(f"The weights are not finite at step {step}, and were not saved.")
        self._publish_models(folder, results)
        if folder.is_remote:
            put_text(folder.store, names.METRICS, "".join(results.history))
        if save.result or time.monotonic() - self._drawn_at > _REDRAW_SECONDS:
            folder.put_bytes(names.CURVES, draw_curves(results.history))
            self._drawn_at = time.monotonic()
        folder.series.prune(self._config.save_n_recent_models)
        if save.result:
            folder.put_result(save.result)

    def _publish_models(self, folder: RunFolder, results: Results) -> None:
        models = {self._config.best_val_model_name: results.winner, names.AVERAGE: results.average}
        if self._run.config.training.keep_best > 1:
            for best in results.best:
                models[f"{names.RUNNER_UP_PREFIX}{best.position['step']}.pth"] = best
            for name in folder.store.list():
                if name.startswith(names.RUNNER_UP_PREFIX) and name not in models:
                    folder.store.delete(name)
        for name, model in models.items():
            if model and self._published.get(name) != (model.position, model.metrics):
                folder.put_model(name, self._model | vars(model))
                self._published[name] = model.position, model.metrics
