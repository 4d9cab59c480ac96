"""When a run is saved, and what a save writes. Only rank 0 saves, and it needs no other rank."""

import time
from dataclasses import dataclass
from typing import Any

from deepspeech_app.checkpoint.format import Contents
from deepspeech_app.checkpoint.model import describe_model
from deepspeech_app.checkpoint.run_folder import METRICS_NAME, RunFolder
from deepspeech_app.checkpoint.snapshot import is_finite
from deepspeech_app.checkpoint.store import put_text
from deepspeech_app.checkpoint.writer import BackgroundWriter
from deepspeech_app.config.identity import flatten
from deepspeech_app.errors import DivergedError
from deepspeech_app.training import preemption
from deepspeech_app.training.run import Run


@dataclass
class _Save:
    contents: Contents
    result: dict[str, Any] | None


class Checkpoints:
    def __init__(self, run: Run, folder: RunFolder | None, is_saved: bool) -> None:
        """`folder` is None on other ranks; `is_saved` says that it already holds this state."""
        self._run, self._folder, self._config = run, folder, run.config.checkpointing
        self._writer = BackgroundWriter(self._write)
        # The step and the last validated step of the newest checkpoint in the folder.
        moment = run.state.position.step, run.state.results.validated_step
        self._saved = moment if is_saved else None
        self._saved_step, self._saved_at = run.state.position.step, time.monotonic()
        self._published: Any = None  # the position of the best model in the folder
        self._model = describe_model(run.state.model, run.data.alphabet)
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
        step, results = contents["position"]["step"], contents["results"]
        if (step, results["validated_step"]) == self._saved:
            folder.check_claim()
        elif is_finite([contents["state_dict"], contents["optimizer"]]):
            folder.add_checkpoint(contents)
            self._saved = step, results["validated_step"]
        else:
            raise DivergedError(f"The weights are not finite at step {step}, and were not saved.")
        for best in results["best"][:1]:
            if best["position"] != self._published:
                folder.put_model(self._config.best_val_model_name, self._model | best)
                self._published = best["position"]
        if folder.is_remote:
            put_text(folder.store, METRICS_NAME, results["history"])
        folder.series.prune(self._config.save_n_recent_models)
        if save.result:
            folder.put_result(save.result)
