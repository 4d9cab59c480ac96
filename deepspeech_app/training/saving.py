"""When a run is saved, and what a save writes. Only rank 0 saves, and it needs no collective
unless the model is sharded.
"""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from deepspeech_app.checkpoint.contents import Contents
from deepspeech_app.checkpoint.run_folder import (
    AVERAGE,
    BEST_STEP_PREFIX,
    METRICS,
    METRICS_ARCHIVE,
    PRIVATE,
    RunFolder,
)
from deepspeech_app.checkpoint.sharing import private_part, without_paths
from deepspeech_app.checkpoint.writer import BackgroundWriter, is_finite
from deepspeech_app.config.checkpointing import CheckpointingConfig as Config
from deepspeech_app.errors import DivergedError, StoreUnavailableError
from deepspeech_app.training import history, signals
from deepspeech_app.training.state import Results, Run

log = logging.getLogger(__name__)

Info = tuple[Contents, Contents]  # what never changes: for all model files, and for checkpoints


@dataclass
class _Save:
    contents: Contents
    result: dict[str, Any] | None


class Checkpoints:
    def __init__(
        self, run: Run, config: Config, folder: RunFolder | None, info: Info, is_saved: bool
    ) -> None:
        """`folder` is None on other ranks. `is_saved` says that it already holds this state."""
        self._run, self._config, self._folder = run, config, folder
        self._model_info, self._run_info = info
        constants = run.state.model.constant_state() if folder else {}
        self._constants = {name: _compact(tensor) for name, tensor in constants.items()}
        self._writer = BackgroundWriter(self._write)
        # The step and the length of the history in the newest checkpoint in the folder.
        current = run.state.position.step, len(run.state.results.history)
        self._saved = current if is_saved else None
        self._saved_step, self._saved_at = run.state.position.step, time.monotonic()
        self._written_models: dict[str, Any] = {}  # which model each file is known to hold
        self._is_out_of_time = False
        self._archives: dict[int, str] = {}  # by their last step, until they are written

    def bound_history(self) -> None:
        """Every checkpoint holds the history. So a long one moves to a file, leaving a sample."""
        results = self._run.state.results
        if len(results.history) > history.MAX_LINES:
            if self._folder:
                lines = results.history[results.archived_lines :]
                self._archives[self._run.state.position.step] = "".join(lines)
            results.history[:] = history.thin(results.history)
            results.archived_lines = len(results.history)

    def save_if_due(self) -> None:
        self._writer.raise_failure()
        step, config = self._run.state.position.step, self._config
        every, interval = config.checkpoint_per_iteration, config.checkpoint_seconds
        by_steps = every and step % every == 0
        by_time = interval and time.monotonic() - self._saved_at >= interval
        is_due = bool(step > self._saved_step and (by_steps or by_time))
        if self._run.is_sharded:  # by rank 0's clock
            is_due = self._run.ranks.any(is_due and self._run.ranks.is_main)
        if is_due:
            self._save()

    def save_after_validation(self) -> None:
        if self._config.checkpoint and not self._run.is_finished:
            self._save()

    def finish(self, result: dict[str, Any] | None) -> None:
        """Save what is not saved yet, then the result, and wait until both are safe."""
        if self._is_out_of_time:
            return
        self._save(result)
        bucket, state = self._config.bucket, self._run.state
        if self._writer.wait(
            give_up=lambda: signals.received() or not self._run.is_finished,
            is_too_late=lambda: bool(
                bucket and signals.seconds_since_received() > bucket.stop_seconds
            ),
        ):
            return
        limit = f"checkpointing.stop_seconds={bucket and bucket.stop_seconds:g}"
        if self._saved != (state.position.step, len(state.results.history)):
            raise StoreUnavailableError(
                f"Cannot write the checkpoint of step {state.position.step} within {limit}. "
                "Repeat the command to resume from the one before it."
            )
        log.info(
            "The checkpoint is saved. After %s, the other files wait for the next launch.", limit
        )
        self._is_out_of_time = True
        raise signals.Preempted(signals.received())

    def close(self) -> None:
        self._writer.close()

    def _save(self, result: dict[str, Any] | None = None) -> None:
        if self._folder is None:
            if self._run.is_sharded:
                self._run.state.send_shards()
            return
        if not self._folder.is_remote:
            self._writer.wait()  # on a disk, no requested checkpoint is dropped

        def make(spare: _Save | None) -> _Save:
            state = self._run.state.snapshot(spare.contents if spare else None)
            return _Save(self._model_info | self._run_info | state, result)

        self._writer.submit(make, goes_first=self._folder.is_remote and bool(signals.received()))
        self._saved_step, self._saved_at = self._run.state.position.step, time.monotonic()

    def _write(self, save: _Save, guard: Callable[[], None]) -> None:
        """Runs in the background: the checkpoint, then the files derived from it, then pruning."""
        assert self._folder is not None
        folder, contents = self._folder.guarded(guard), save.contents
        step, results = contents["position"]["step"], Results.from_plain(contents["results"])
        for last_step, lines in list(self._archives.items()):  # the checkpoint lacks these lines
            folder.put_file(METRICS_ARCHIVE.format(last_step), lines.encode())
            self._archives.pop(last_step, None)
        if (step, len(results.history)) == self._saved:
            folder.check_ownership()
        elif is_finite([contents["state_dict"], contents["optimizer"]]):
            folder.add_checkpoint(self._with_constants(contents))
            self._saved = step, len(results.history)
        else:
            raise DivergedError(f"The weights are not finite at step {step}, and were not saved.")
        if save.result and not folder.store.has_preconditions:
            self._written_models.clear()  # a superseded launch's last upload may have replaced one
        self._write_models(folder, results)
        if folder.is_remote:
            folder.put_file(METRICS, "".join(results.history).encode())
        folder.series.prune(self._config.save_n_recent_models, folder.check_ownership)
        if save.result:
            folder.put_result(save.result)

    def _write_models(self, folder: RunFolder, results: Results) -> None:
        models = {self._config.best_val_model_name: results.final_model, AVERAGE: results.average}
        if self._run.training.keep_best > 1:
            for best in results.best:
                models[f"{BEST_STEP_PREFIX}{best.position['step']}.pth"] = best
            for name in folder.store.list():
                if name.startswith(BEST_STEP_PREFIX) and name not in models:
                    folder.delete(name)
        lm = results.language_model if self._run.training.build_lm else None
        for name, model in models.items():
            if not model:
                continue
            is_final = name == self._config.best_val_model_name
            version = model.position, model.metrics, is_final and bool(lm)
            if self._written_models.get(name) == version:
                continue
            self._written_models.pop(name, None)  # unknown, if this write is abandoned
            contents = self._model_info | vars(model) | {"language_model": None}
            if is_final:
                contents["language_model"] = _if_useful(lm and lm["shared"])
                if heard := self._run_info["heard"]:
                    folder.put_model(PRIVATE, private_part(contents, heard, _if_useful(lm)))
            folder.put_model(name, self._with_constants(without_paths(contents)))
            self._written_models[name] = version

    def _with_constants(self, contents: Contents) -> Contents:
        return contents | {"state_dict": self._constants | contents["state_dict"]}


def _if_useful(lm: dict[str, Any] | None) -> dict[str, Any] | None:
    return {key: lm[key] for key in ("arpa", "weights", "wer")} if lm and lm["arpa"] else None


def _compact(tensor: Tensor) -> Tensor:
    """Many published weights are float16 values, so storing them as that loses nothing."""
    half = tensor.half()
    return (half if half.to(tensor.dtype).equal(tensor) else tensor).cpu()
