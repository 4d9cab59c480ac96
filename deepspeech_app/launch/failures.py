"""Explaining the error that ends a launch, and recording it in result.json."""

import json
import traceback
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any

import torch

from deepspeech_app.checkpoint.contents import Contents
from deepspeech_app.checkpoint.run_folder import RESULT, RunFolder
from deepspeech_app.config.data import DataConfig
from deepspeech_app.config.train import TrainConfig
from deepspeech_app.errors import StoreUnavailableError, UserError
from deepspeech_app.launch.reporting import best_entries, result_of
from deepspeech_app.storage.store import get_bytes
from deepspeech_app.training import signals
from deepspeech_app.training.run import Run
from deepspeech_app.training.settling import StartingPoint
from deepspeech_app.training.state import Results

Result = dict[str, Any]

_OUT_OF_MEMORY = ("allocate memory", "out of memory", "ALLOC_FAILED", "ALLOCATION_FAILED")
_FINAL = ("finished", "diverged")  # a later error does not undo these


def recorded(folder: RunFolder, run: Run) -> AbstractContextManager[None]:
    """Record an error of a launch that has claimed its folder."""
    return _recorded(folder, lambda: result_of(run, "failed"))


@contextmanager
def while_building(
    folder: RunFolder | None, config: TrainConfig, start: StartingPoint | None
) -> Iterator[None]:
    """Record an error that keeps a stored run from being rebuilt.

    A new run has no folder to keep. A run in a bucket may still belong to another launch.
    """
    recording: AbstractContextManager[None] = nullcontext()
    if folder and start and start.is_resume and not folder.is_remote:
        recording = _recorded(folder, lambda: _stored_result(start.contents))
    with recording, out_of_memory_explained(config.data):
        yield


def is_out_of_memory(error: Exception) -> bool:
    """Whether a GPU, one of its libraries or the CPU's allocator has run out."""
    if isinstance(error, torch.OutOfMemoryError | MemoryError):
        return True
    return any(sign in str(error) for sign in _OUT_OF_MEMORY)


@contextmanager
def out_of_memory_explained(config: DataConfig) -> Iterator[None]:
    """Turn the error of a GPU or of the allocator into advice."""
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        name = "batch_size" if config.batch_size else "batch_seconds"
        value = getattr(config, name)
        now = value if value == "auto" else f"{value:g}"
        raise UserError(
            f"Out of memory. Lower data.{name} (now {now}), and raise "
            "training.micro_batches to keep the size of a step; or lower model.hidden_size. "
            "That makes a new run: checkpointing.continue_from keeps this one's checkpoints."
        ) from error


@contextmanager
def _recorded(folder: RunFolder, describe: Callable[[], Result]) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        # A silent bucket would hold up the exit, and after a signal there is no time for that.
        would_wait = isinstance(error, StoreUnavailableError) or signals.received()
        if not (folder.is_remote and would_wait):
            # The first error is the one to show. A superseded launch's write is refused here too.
            with suppress(UserError, OSError):
                if _stored_status(folder) not in _FINAL:
                    folder.put_result(describe() | {"reason": _reason(error)})
        raise


def _stored_result(checkpoint: Contents) -> Result:
    results = Results.from_plain(checkpoint["results"])
    monitor = str(checkpoint["settings"]["training.monitor"])
    return {
        "status": "failed",
        "steps": checkpoint["position"]["step"],
        "epochs": checkpoint["position"]["epoch"],
        "monitor": monitor,
        "skipped_steps": results.skipped_steps,
        "notes": results.notes,
        **best_entries(results, monitor),
    }


def _stored_status(folder: RunFolder) -> object:
    try:
        return json.loads(get_bytes(folder.store, RESULT))["status"]
    except (FileNotFoundError, ValueError, LookupError, TypeError):  # absent, or not a result
        return None


def _reason(error: Exception) -> str:
    if isinstance(error, UserError):
        return str(error)
    return "".join(traceback.format_exception_only(error)).strip()
