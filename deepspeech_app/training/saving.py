"""When a run is saved. Rank 0 does it alone, unless the model is sharded."""

import logging
import time
from typing import Any

from deepspeech_app.checkpoint.writer import BackgroundWriter
from deepspeech_app.errors import StoreUnavailableError
from deepspeech_app.training import history, signals
from deepspeech_app.training.run import Run
from deepspeech_app.training.run_files import RunFiles, Save

log = logging.getLogger(__name__)


class Checkpoints:
    """Copies the state whenever a save is due, and has `files` write it in the background."""

    def __init__(self, run: Run, files: RunFiles | None) -> None:
        """`files` is None on the other ranks."""
        self._run = run
        self._config = run.config.checkpointing
        self._files = files
        self._writer = BackgroundWriter[Save](files.write if files else lambda *_: None)
        self._saved_step = run.state.position.step
        self._saved_at = time.monotonic()
        self._is_out_of_time = False

    def bound_history(self) -> None:
        """Move a long history to a file, and keep a sample. Every checkpoint holds the history."""
        results = self._run.state.results
        if len(results.history) <= history.MAX_LINES:
            return
        if self._files:
            lines = results.history[results.archived_lines :]
            self._files.archive(self._run.state.position.step, lines)
        results.history[:] = history.thin(results.history)
        results.archived_lines = len(results.history)

    def save_if_due(self) -> None:
        """Save every so many steps or seconds. Raises the error of an earlier save."""
        self._writer.raise_failure()
        step = self._run.state.position.step
        every = self._config.checkpoint_per_iteration
        interval = self._config.checkpoint_seconds
        by_steps = every > 0 and step % every == 0
        by_time = interval > 0 and time.monotonic() - self._saved_at >= interval
        is_due = step > self._saved_step and (by_steps or by_time)
        if self._run.is_sharded:  # by rank 0's clock
            is_due = self._run.ranks.any(is_due and self._run.ranks.is_main)
        if is_due:
            self._save()

    def save_before_step_1(self) -> None:
        """Save what a launch could not work out again, or could not write in time after a signal.

        Those are a length that was timed, a noted change such as a smaller batch, and a frozen
        encoder.
        """
        state = self._run.state
        if (
            self._run.config.training.minutes
            or state.results.notes
            or state.model.constant_module()
        ):
            self._save()

    def save_after_validation(self) -> None:
        """Save, unless the run has ended: `finish` is next then."""
        if self._config.checkpoint and not self._run.is_finished:
            self._save()

    def finish(self, result: dict[str, Any] | None) -> None:
        """Save what is not saved yet, then the result, and wait until both are safe."""
        if self._is_out_of_time:
            return
        self._save(result)
        if not self._writer.wait(self._may_give_up, self._is_too_late):
            self._stop_without_waiting()

    def close(self) -> None:
        self._writer.close()

    def _save(self, result: dict[str, Any] | None = None) -> None:
        state = self._run.state
        if self._files is None:
            if self._run.is_sharded:
                state.send_shards()
            return
        is_remote = self._files.folder.is_remote
        if not is_remote:
            self._writer.wait()  # on a disk, no requested checkpoint is dropped

        def copy_state(spare: Save | None) -> Save:
            return Save(state.snapshot(spare.state if spare else None), result)

        self._writer.submit(copy_state, goes_first=is_remote and bool(signals.received()))
        self._saved_step = state.position.step
        self._saved_at = time.monotonic()

    def _may_give_up(self) -> bool:
        """A finished run waits out an outage, since its model would otherwise be lost."""
        return bool(signals.received()) or not self._run.is_finished

    def _is_too_late(self) -> bool:
        bucket = self._config.bucket
        return bucket is not None and signals.seconds_since_received() > bucket.stop_seconds

    def _stop_without_waiting(self) -> None:
        assert self._files
        assert self._config.bucket
        state = self._run.state
        limit = f"checkpointing.stop_seconds={self._config.bucket.stop_seconds:g}"
        if not self._files.holds(state.position.step, state.results):
            raise StoreUnavailableError(
                f"Cannot write the checkpoint of step {state.position.step} within {limit}. "
                "Repeat the command to resume from the one before it."
            )
        log.info(
            "The checkpoint is saved. After %s, the other files wait for the next launch.", limit
        )
        self._is_out_of_time = True
        raise signals.Preempted(signals.received())
