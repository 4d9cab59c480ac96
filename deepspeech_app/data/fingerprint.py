"""What a checkpoint remembers of its data, row by row and wherever the files stand."""

import numpy as np
import torch
from torch import Tensor

from deepspeech_app.audio.examine import examine
from deepspeech_app.data.dataset import Utterances
from deepspeech_app.errors import UserError

Fingerprint = Tensor  # int64 [rows, 3]: text and offset; audio; nanoseconds, or 0 if skipped

ADVICE = (
    "Put the data back to go on with this run. To train on the new data, name another "
    "checkpointing.save_folder, with checkpointing.continue_from to keep this run's progress."
)


def take_fingerprint(found: Utterances) -> Fingerprint:
    nanoseconds = (found.durations * 1e9).round().astype(np.int64)
    nanoseconds[list(found.problems)] = 0
    return torch.from_numpy(np.stack([found.text_marks, found.audio_marks, nanoseconds], axis=1))


def restore_rows(found: Utterances, stored: Fingerprint) -> None:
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
    for row in np.flatnonzero(
        (then != now)[:, :2].any(axis=1) | (was_used != (now[:, 2] > 0))
    ).tolist():
        if not was_used[row]:
            if row not in found.problems:
                found.problems[row] = "it was unusable when this run started"
        elif then[row, 0] != now[row, 0]:
            cause = f" ({found.problems[row]})" if row in found.problems else ""
            raise _changed(found, row, f"its text or offset{cause}")
        elif row not in found.problems and not (problem := examine(found.paths[row]).problem):
            raise _changed(found, row, "its audio")
        else:
            reason = found.problems.pop(row, None) or f"{found.paths[row]} {problem}"
            found.notes.append(f"{found.where(row)}: {reason}, though it was fine before.")
    found.durations = then[:, 2] / 1e9


def _changed(found: Utterances, row: int, what: str) -> UserError:
    return UserError(f"{found.where(row)}: {what} changed since the checkpoint. {ADVICE}")
