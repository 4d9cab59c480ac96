"""What a save writes: the checkpoint, and then the files that are derived from it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from deepspeech_app.checkpoint.contents import Contents, describe_model
from deepspeech_app.checkpoint.frozen import FrozenWeights
from deepspeech_app.checkpoint.run_folder import (
    AVERAGE,
    BEST_STEP_PREFIX,
    METRICS,
    METRICS_ARCHIVE,
    PRIVATE,
    RunFolder,
)
from deepspeech_app.checkpoint.sharing import private_part, without_paths
from deepspeech_app.checkpoint.writer import is_finite
from deepspeech_app.config.fields import flatten
from deepspeech_app.errors import DivergedError
from deepspeech_app.training.run import Run
from deepspeech_app.training.state import Results, ValidatedModel


@dataclass
class Save:
    """One job for the background writer."""

    state: Contents  # a snapshot
    result: dict[str, Any] | None  # for result.json, if the launch ends here


class RunFiles:
    """Writes a run's folder. It runs beside training, and so reads nothing that a step changes."""

    def __init__(self, run: Run, folder: RunFolder, origins: Contents, is_saved: bool) -> None:
        """`origins` goes into every checkpoint. `is_saved` says that the folder has this state."""
        self.folder = folder
        self._config = run.config
        data = run.data
        model = run.state.model
        clip_seconds = float(np.percentile(data.train.durations, 99))
        self._of_model = describe_model(model, data.alphabet, run.config.data.task, clip_seconds)
        self._of_run = {
            "settings": flatten(run.config),
            **origins,
            "data": data.fingerprints,
            "heard": data.heard,
        }
        self._frozen = FrozenWeights.of(model.constant_state())
        self._lacks_frozen = bool(self._frozen.weights)  # as far as this launch knows
        self._newest = _version(run.state.position.step, run.state.results) if is_saved else None
        self._written_models: dict[str, Any] = {}  # which model each file is known to hold
        self._archives: dict[int, str] = {}  # by their last step, until they are written

    def holds(self, step: int, results: Results) -> bool:
        """Whether the folder's newest checkpoint is of this state."""
        return self._newest == _version(step, results)

    def archive(self, last_step: int, lines: list[str]) -> None:
        """Have the next save write these lines of the history to a file of their own."""
        self._archives[last_step] = "".join(lines)

    def write(self, save: Save, guard: Callable[[], None]) -> None:
        """Write one save. `guard` is called before each change, and may abandon it."""
        folder = self.folder.guarded(guard)
        results = Results.from_plain(save.state["results"])
        for last_step, lines in list(self._archives.items()):  # the checkpoint lacks these lines
            folder.put_file(METRICS_ARCHIVE.format(last_step), lines.encode())
            self._archives.pop(last_step, None)
        if self._lacks_frozen:
            folder.put_frozen(self._frozen, was_read=self._newest is not None)
            self._lacks_frozen = False
        self._write_checkpoint(folder, save.state, results)
        if save.result and not folder.store.has_preconditions:
            self._written_models.clear()  # a superseded launch's last upload may have replaced one
        has_ended = save.result is not None and save.result["status"] != "preempted"
        self._write_models(folder, results, has_ended)
        if folder.is_remote:  # on a disk, a tracker keeps it up to date
            folder.put_file(METRICS, "".join(results.history).encode())
        folder.series.prune(folder.config.save_n_recent_models, folder.check_ownership)
        if save.result:
            folder.put_result(save.result)

    def _write_checkpoint(self, folder: RunFolder, state: Contents, results: Results) -> None:
        step = state["position"]["step"]
        if self.holds(step, results):
            folder.check_ownership()
            return
        if not is_finite([state["state_dict"], state["optimizer"]]):
            raise DivergedError(f"The weights are not finite at step {step}, and were not saved.")
        folder.add_checkpoint(self._frozen.named_in(self._of_model | self._of_run | state))
        self._newest = _version(step, results)

    def _write_models(self, folder: RunFolder, results: Results, has_ended: bool) -> None:
        """Until the run has ended, they only name the frozen weights, which may be gigabytes."""
        models = {folder.config.best_val_model_name: results.final_model, AVERAGE: results.average}
        if self._config.training.keep_best > 1:
            for best in results.best:
                models[f"{BEST_STEP_PREFIX}{best.position['step']}.pth"] = best
            for name in folder.store.list():
                if name.startswith(BEST_STEP_PREFIX) and name not in models:
                    folder.delete(name)
        lm = results.language_model if self._config.training.build_lm else None
        for name, model in models.items():
            if model:
                self._write_model(folder, name, model, lm, has_ended and bool(self._frozen.weights))

    def _write_model(
        self,
        folder: RunFolder,
        name: str,
        model: ValidatedModel,
        lm: dict[str, Any] | None,
        with_frozen: bool,
    ) -> None:
        is_final = name == folder.config.best_val_model_name
        version = model.position, model.metrics, is_final and bool(lm), with_frozen
        if self._written_models.get(name) == version:
            return
        self._written_models.pop(name, None)  # unknown, if this write is abandoned
        contents = self._of_model | vars(model) | {"language_model": None}
        if is_final:
            contents["language_model"] = _if_useful(lm and lm["shared"])
            if heard := self._of_run["heard"]:
                folder.put_model(PRIVATE, private_part(contents, heard, _if_useful(lm)))
        complete = self._frozen.included_in if with_frozen else self._frozen.named_in
        folder.put_model(name, complete(without_paths(contents)))
        self._written_models[name] = version


def _version(step: int, results: Results) -> tuple[int, int]:
    """Whatever changes the state without a step, such as a validation, adds to the history."""
    return step, len(results.history)


def _if_useful(lm: dict[str, Any] | None) -> dict[str, Any] | None:
    if not (lm and lm["arpa"]):
        return None
    return {key: lm[key] for key in ("arpa", "weights", "wer")}
