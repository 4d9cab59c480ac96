"""What a checkpoint stores about its data, so that a resumed run notices any change."""

import hashlib

import numpy as np
import torch

from deepspeech_app.audio.inspection import inspect_audio
from deepspeech_app.audio.source import is_unchanged
from deepspeech_app.data.dataset import Fingerprint
from deepspeech_app.data.table import ClipTable, text_checksum
from deepspeech_app.errors import DataOutageError, UserError
from deepspeech_app.storage.digests import is_sampled
from deepspeech_app.text.spreadsheet import escape_cell

DATA_CHANGED_ADVICE = (
    "Restore the data to resume this run. To train on the new data, name another "
    "checkpointing.save_folder, with checkpointing.continue_from to keep this run's progress, and "
    "with more training.epochs if it has finished."
)
_TEXT, _AUDIO, _NANOSECONDS = range(3)  # a fingerprint's columns


def take_fingerprint(table: ClipTable) -> Fingerprint:
    """int64 [rows, 3]: the text's checksum, the audio's digest, and nanoseconds (0 if skipped)."""
    nanoseconds = (table.durations * 1e9).round().astype(np.int64)
    nanoseconds[list(table.problems)] = 0
    columns = [table.text_checksums, table.audio_checksums, nanoseconds]
    return torch.from_numpy(np.stack(columns, axis=1))


def upgraded(stored: Fingerprint, table: ClipTable) -> Fingerprint:
    """`stored`, with today's checksums wherever an older format version's still hold."""
    if len(stored) != len(table):
        return stored
    old = stored.numpy().copy()
    new = take_fingerprint(table).numpy()
    # Those versions took a spreadsheet's escaping apostrophe for a part of the text.
    has_other_text = is_sampled(old[:, _AUDIO]) & (old[:, _TEXT] != new[:, _TEXT])
    for row in np.flatnonzero(has_other_text).tolist():
        clip = table.clip(row)
        if old[row, _TEXT] == text_checksum(clip._replace(text=escape_cell(clip.text))):
            old[row, _TEXT] = new[row, _TEXT]
    is_mixed = is_sampled(old[:, _AUDIO]) != is_sampled(new[:, _AUDIO])
    for row in np.flatnonzero(is_mixed & (old[:, _NANOSECONDS] > 0)).tolist():
        if row in table.problems:
            continue
        if table.is_packed[row]:  # the file that the other checksum was taken of is not here
            is_same = old[row, _NANOSECONDS] == new[row, _NANOSECONDS]
        else:
            is_same = is_unchanged(table.paths[row], int(old[row, _AUDIO]))
        if is_same:
            old[row, _AUDIO] = new[row, _AUDIO]
    return torch.from_numpy(old)


def restore_rows(table: ClipTable, stored: Fingerprint, may_skip: bool = False) -> list[str]:
    """Restore the rows and durations that the run started with, or say what has changed.

    With `may_skip`, a row whose file has gone bad keeps its place, so the others keep their order.
    Returns the places of the rows that the run skipped, and that have been mended since.
    """
    if len(stored) != len(table):
        raise _count_changed(table, stored)
    old = stored.numpy()
    new = take_fingerprint(table).numpy()
    was_used = old[:, _NANOSECONDS] > 0
    is_usable = new[:, _NANOSECONDS] > 0
    differs = (old != new)[:, [_TEXT, _AUDIO]].any(axis=1) | ~is_usable
    for row in np.flatnonzero(was_used & differs).tolist():
        if old[row, _TEXT] != new[row, _TEXT]:
            raise _text_changed(table, row)
        _check_audio(table, row, may_skip)
    mended = np.flatnonzero(~was_used & is_usable).tolist()
    table.problems |= dict.fromkeys(mended, "it was unusable when this run started")
    table.durations = old[:, _NANOSECONDS] / 1e9
    table.audio_checksums = old[:, _AUDIO]
    return [table.where(row) for row in mended]


def _count_changed(table: ClipTable, stored: Fingerprint) -> UserError:
    names = " and ".join(dict.fromkeys(table.manifests))
    message = f"{names} changed since the checkpoint: {len(stored)} rows then, {len(table)} now."
    added = np.flatnonzero(~np.isin(table.text_checksums, stored.numpy()[:, _TEXT]))
    if len(added) and len(added) == len(table) - len(stored):
        first = table.where(added[0])
        message += f" To resume, delete the rows that are new. The first is {first}."
    return UserError(f"{message} {DATA_CHANGED_ADVICE}")


def _text_changed(table: ClipTable, row: int) -> UserError:
    problem = table.problems.get(row, "")
    if "the transcript" in problem:
        return DataOutageError(f"{table.where(row)}: {problem}.")
    cause = f" ({problem})" if problem else ""
    return _changed(table, row, f"its text or offset{cause}")


def _check_audio(table: ClipTable, row: int, may_skip: bool) -> None:
    """Other audio ends the run. Audio that has gone bad may come back."""
    path = table.paths[row]
    reason = table.problems.pop(row, None)
    if not reason and not table.is_packed[row] and (problem := inspect_audio(path).problem):
        reason = f"{path} {problem}"
    if not reason:
        raise _changed(table, row, "its audio")
    message = f"{table.where(row)}: {reason}, though it was fine before."
    if not may_skip:
        raise DataOutageError(f"{message} If it is gone for good, add data.skip_unreadable=true.")
    table.warnings.append(message)


def _changed(table: ClipTable, row: int, what: str) -> UserError:
    return UserError(
        f"{table.where(row)}: {what} changed since the checkpoint. {DATA_CHANGED_ADVICE}"
    )


def digest(fingerprints: dict[str, Fingerprint]) -> dict[str, bytes]:
    """A short hash of each fingerprint, for ranks to compare."""
    return {name: hashlib.sha256(f.numpy().tobytes()).digest() for name, f in fingerprints.items()}
