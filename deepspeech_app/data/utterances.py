"""Loading manifests into a table of utterances, and fingerprinting it to notice any change."""

import hashlib
import os
import zlib
from array import array
from collections.abc import Sequence
from enum import Enum, auto
from itertools import islice

import numpy as np
import torch

from deepspeech_app.audio.inspection import AudioInfo, inspect_audio, inspect_files
from deepspeech_app.data.dataset import Fingerprint, UtteranceTable
from deepspeech_app.data.manifests.files import read_manifest
from deepspeech_app.data.manifests.row import locate
from deepspeech_app.errors import UserError

# Above this many rows, `train` trusts the stated durations, as decoding all files would take hours.
MAX_CHECKED_ROWS = 100_000
MAX_SECONDS = 30 * 60  # in one row; CTC's table grows with the square of it
_TOLERANCE_SECONDS = 0.1  # allows for rounding and codec delay


class AudioCheck(Enum):
    HEADERS = auto()  # read only headers, as a resumed run does
    USUAL = auto()  # decode everything, unless the manifest is huge
    EVERYTHING = auto()


def load_utterances(
    manifests: Sequence[str], check: AudioCheck = AudioCheck.USUAL, max_rows: int | None = None
) -> UtteranceTable:
    table = _read_rows(manifests, max_rows)
    trust = len(table) > MAX_CHECKED_ROWS and check is not AudioCheck.EVERYTHING
    unknown = np.flatnonzero(table.durations <= 0).tolist() if trust else range(len(table))
    rows = [row for row in unknown if row not in table.problems]
    paths = list(dict.fromkeys(table.paths[row] for row in rows))
    infos = inspect_files(paths, deep=check is not AudioCheck.HEADERS and not trust)
    checksums = {path: audio_checksum(path) for path in paths}
    for row in rows:
        table.audio_checksums[row] = checksums[table.paths[row]]
        if problem := _set_duration(table, row, infos[table.paths[row]]):
            table.problems[row] = f"{table.paths[row]} {problem}"
    for row in np.flatnonzero(table.durations > MAX_SECONDS).tolist():
        length = f"{table.paths[row]} lasts {table.durations[row] / 60:.0f} minutes"
        limit = f"over the limit of {MAX_SECONDS // 60} for one row"
        table.problems.setdefault(row, f"{length}, {limit}; cut it up with offset and duration")
    return table


def _read_rows(manifests: Sequence[str], max_rows: int | None) -> UtteranceTable:
    names: list[str] = []
    paths: list[str] = []
    texts: list[str] = []
    problems: dict[int, str] = {}
    lines, checksums, sizes = array("q"), array("q"), array("q")
    offsets, durations = array("d"), array("d")
    for manifest in manifests:
        for row in islice(read_manifest(manifest), max_rows):
            file = None if row.problem else locate(row.path, manifest)
            if file is None:
                problems[len(paths)] = row.problem or f"{row.path} does not exist"
            path, size = file or (row.path, 0)
            segment = "" if row.offset is None else f"{row.offset:.6f} {row.duration or 0:.6f} "
            paths.append(path)
            texts.append(row.text)
            lines.append(row.line)
            checksums.append(zlib.crc32((segment + " ".join(row.text.split())).encode()))
            sizes.append(size)
            offsets.append(-1 if row.offset is None else row.offset)
            durations.append(-1 if row.duration is None else row.duration)
        if len(paths) == len(names):
            raise UserError(f"The manifest {manifest} has no rows.")
        names += [manifest] * (len(paths) - len(names))
    return UtteranceTable(
        manifests=names,
        lines=np.array(lines),
        paths=paths,
        texts=texts,
        offsets=np.array(offsets),
        durations=np.array(durations),
        text_checksums=np.array(checksums),
        audio_checksums=np.array(sizes),
        problems=problems,
    )


def _set_duration(table: UtteranceTable, row: int, info: AudioInfo) -> str | None:
    """Replace the stated duration with the true one, or say what is wrong with the file."""
    offset, stated, seconds = table.offsets[row], table.durations[row], info.seconds
    if info.problem or not seconds:
        return info.problem or "holds no audio"
    if offset >= 0:
        end = offset + max(stated, 0)
        if offset >= seconds or end > seconds + _TOLERANCE_SECONDS:
            return f"lasts {seconds:.2f} s, but the row runs to {end:.2f} s"
        seconds = min(stated if stated > 0 else seconds, seconds - offset)
    elif stated >= 0 and abs(stated - seconds) > _TOLERANCE_SECONDS:
        table.warnings.append(
            f"{table.where(row)}: {table.paths[row]} lasts {seconds:.2f} s, not {stated:g} s. "
            "All of it is used; give an offset to use a part."
        )
    table.durations[row] = seconds
    return None


def audio_checksum(path: str) -> int:
    """A quick checksum of a file's size and of 4 kB from its middle."""
    try:
        with open(path, "rb") as file:
            size = os.fstat(file.fileno()).st_size
            file.seek(size // 2)
            return zlib.crc32(file.read(4096), size & 0xFFFFFFFF)
    except OSError:
        return 0


DATA_CHANGED_ADVICE = (
    "Restore the data to resume this run. To train on the new data, name another "
    "checkpointing.save_folder, with checkpointing.continue_from to keep this run's progress."
)


def take_fingerprint(table: UtteranceTable) -> Fingerprint:
    """int64 [rows, 3]: the text's checksum, the audio's, and nanoseconds (0 if skipped)."""
    nanoseconds = (table.durations * 1e9).round().astype(np.int64)
    nanoseconds[list(table.problems)] = 0
    return torch.from_numpy(
        np.stack([table.text_checksums, table.audio_checksums, nanoseconds], axis=1)
    )


def restore_rows(table: UtteranceTable, stored: Fingerprint) -> None:
    """Restore the rows and durations that the run started with, or say what has changed.

    A row whose file has gone bad since old keeps its place, so the order of the rest is unchanged.
    """
    names = " and ".join(dict.fromkeys(table.manifests))
    if len(stored) != len(table):
        raise UserError(
            f"{names} changed since the checkpoint: {len(stored)} rows then, "
            f"{len(table)} now. {DATA_CHANGED_ADVICE}"
        )
    old, new = stored.numpy(), take_fingerprint(table).numpy()
    was_used = old[:, 2] > 0
    differs = (old != new)[:, :2].any(axis=1) | (was_used != (new[:, 2] > 0))
    for row in np.flatnonzero(differs).tolist():
        if not was_used[row]:
            table.problems.setdefault(row, "it was unusable when this run started")
        elif old[row, 0] != new[row, 0]:
            cause = f" ({table.problems[row]})" if row in table.problems else ""
            raise _changed(table, row, f"its text or offset{cause}")
        elif row not in table.problems and not (problem := inspect_audio(table.paths[row]).problem):
            raise _changed(table, row, "its audio")
        else:
            reason = table.problems.pop(row, None) or f"{table.paths[row]} {problem}"
            table.warnings.append(f"{table.where(row)}: {reason}, though it was fine before.")
    table.durations = old[:, 2] / 1e9


def _changed(table: UtteranceTable, row: int, what: str) -> UserError:
    return UserError(
        f"{table.where(row)}: {what} changed since the checkpoint. {DATA_CHANGED_ADVICE}"
    )


def digest(fingerprints: dict[str, Fingerprint]) -> dict[str, bytes]:
    return {name: hashlib.sha256(f.numpy().tobytes()).digest() for name, f in fingerprints.items()}
