"""Recording in result.json that a launch ended in an error, and why."""

import json
import traceback
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any

from deepspeech_app.checkpoint.contents import Contents
from deepspeech_app.checkpoint.run_folder import RESULT, RunFolder
from deepspeech_app.errors import StoreUnavailableError, UserError
from deepspeech_app.launch.reporting import best_entries, result_of
from deepspeech_app.storage.store import get_bytes
from deepspeech_app.training import signals
from deepspeech_app.training.starting_point import StartingPoint
from deepspeech_app.training.state import Results, Run

Result = dict[str, Any]

_FINAL = ("finished", "diverged")  # a later error does not undo these


def recorded(folder: RunFolder, run: Run) -> AbstractContextManager[None]:
    """Record an error of a launch that has claimed its folder."""
    return _recorded(folder, lambda: result_of(run, "failed"))


def recorded_while_resuming(
    folder: RunFolder | None, start: StartingPoint | None
) -> AbstractContextManager[None]:
    """Record an error that keeps a stored run from being rebuilt.

    A new run has no folder to keep. A run in a bucket may still belong to another launch.
    """
    if folder and start and start.is_resume and not folder.is_remote:
        return _recorded(folder, lambda: _stored_result(start.contents))
    return nullcontext()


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
