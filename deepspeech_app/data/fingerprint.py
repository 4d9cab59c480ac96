"""What a checkpoint remembers of its data, row by row and wherever the files stand."""

import zlib

import numpy as np
import torch
from torch import Tensor

from deepspeech_app.data.dataset import Indices, Utterances
from deepspeech_app.errors import AudioError, UserError

Fingerprint = Tensor  # int64 [rows, 3]: text and offset; audio; nanoseconds, or 0 if skipped

ADVICE = (
    "Put the data back to go on with this run. To train on the new data, name another "
    "checkpointing.save_folder, with checkpointing.continue_from to keep this run's progress."
)


def take_fingerprint(found: Utterances) -> Fingerprint:
    nanoseconds = (found.durations * 1e9).round().astype(np.int64)
    nanoseconds[list(found.problems)] = 0
    return torch.from_numpy(np.stack([_text_marks(found), found.audio_marks, nanoseconds], axis=1))


def _text_marks(found: Utterances) -> Indices:
    texts = (zlib.crc32(text.encode(errors="replace")) for text in found.texts)
    return np.fromiter(texts, np.int64, len(found)) ^ (found.offsets * 1e6).astype(np.int64)


def restore_rows(found: Utterances, stored: Fingerprint, rate: int) -> None:
    """Make `found` the data that the run started with, or say how it differs.

    A row whose file has gone bad since keeps its place, so the order of the rest is unchanged.
    """
    names = " and ".join(dict.fromkeys(found.manifests))
    if len(stored) != len(found):
        raise UserError(
            f"{names} changed since the checkpoint: {len(stored)} rows then, "
            f"{len(found)} now. {ADVICE}"
        )
    then, now = stored.numpy(), take_fingerprint(found).numpy()
    was_used = then[:, 2] > 0
    for row in np.flatnonzero((then != now).any(axis=1)).tolist():
        if not was_used[row]:
            if row not in found.problems:
                found.problems[row] = "it was unusable when this run started"
        elif then[row, 0] != now[row, 0]:
            raise _changed(found, row, "its text or offset")
        elif row not in found.problems and _is_readable(found, row, rate):
            raise _changed(found, row, "its audio")
        else:
            reason = found.problems.pop(row, f"{found.paths[row]} cannot be read")
            found.notes.append(f"{found.where(row)}: {reason}, though it was fine before.")
    found.durations = then[:, 2] / 1e9


def _is_readable(found: Utterances, row: int, rate: int) -> bool:
    try:
        found.read(row, rate)
    except AudioError:
        return False
    return True


def _changed(found: Utterances, row: int, what: str) -> UserError:
    return UserError(f"{found.where(row)}: {what} changed since the checkpoint. {ADVICE}")
