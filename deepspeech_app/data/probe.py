"""Finding the audio behind each manifest row, and measuring it."""

import os
import zlib
from collections.abc import Sequence
from functools import lru_cache
from itertools import islice

import numpy as np

from deepspeech_app.audio.decode import audio_seconds
from deepspeech_app.data.dataset import Utterances
from deepspeech_app.data.manifest import Row, read_manifest
from deepspeech_app.errors import AudioError, UserError

# Past this many rows, stated durations are trusted: opening every file would take minutes.
TRUST_ABOVE_ROWS = 100_000
_SLACK_SECONDS = 0.1  # rounding, and codecs that disagree about their own delay


def probe_manifests(manifests: Sequence[str], max_rows: int | None = None) -> Utterances:
    names: list[str] = []
    rows: list[Row] = []
    for manifest in manifests:
        rows += islice(read_manifest(manifest), max_rows)
        if len(rows) == len(names):
            raise UserError(f"The manifest {manifest} has no rows.")
        names += [manifest] * (len(rows) - len(names))
    found = Utterances(
        manifests=names,
        lines=np.array([row.line for row in rows]),
        paths=[row.path for row in rows],
        texts=[row.text for row in rows],
        offsets=np.array([-1.0 if row.offset is None else row.offset for row in rows], float),
        durations=np.zeros(len(rows)),
        audio_marks=np.zeros(len(rows), np.int64),
    )
    trust = len(rows) > TRUST_ABOVE_ROWS
    for index, row in enumerate(rows):
        try:
            _probe_row(found, index, row, trust)
        except AudioError as error:
            found.problems[index] = str(error)
    return found


def _probe_row(found: Utterances, index: int, row: Row, trust: bool) -> None:
    if row.problem:
        raise AudioError(row.problem)
    path, size = _locate(row.path, found.manifests[index])
    found.paths[index] = path
    if trust and row.duration:
        found.durations[index], found.audio_marks[index] = row.duration, size
        return
    seconds = audio_seconds(path)
    found.audio_marks[index] = audio_mark(path)
    if row.offset is not None:
        end = row.offset + (row.duration or 0)
        if row.offset >= seconds or end > seconds + _SLACK_SECONDS:
            raise AudioError(f"{row.path} lasts {seconds:.2f} s, but the row runs to {end:.2f} s")
        seconds = min(row.duration or seconds, seconds - row.offset)
    elif row.duration is not None and abs(row.duration - seconds) > _SLACK_SECONDS:
        found.notes.append(
            f"{found.where(index)}: {row.path} lasts {seconds:.2f} s, not {row.duration:g} s. "
            "All of it is used; give an offset to use a part."
        )
    if not seconds:
        raise AudioError(f"{row.path} holds no audio")
    found.durations[index] = seconds


def _locate(path: str, manifest: str) -> tuple[str, int]:
    """The file and its size. The manifest's folder is tried first, then the working directory."""
    for candidate in (os.path.join(_folder(manifest), path), path):
        try:
            return candidate, os.stat(candidate).st_size
        except (OSError, ValueError):
            continue
    raise AudioError(f"{path} does not exist")


@lru_cache
def _folder(manifest: str) -> str:
    return os.path.dirname(manifest)


def audio_mark(path: str) -> int:
    """A cheap stand-in for a file's content: its size, and 4 kB from its middle."""
    with open(path, "rb") as file:
        size = os.fstat(file.fileno()).st_size
        file.seek(size // 2)
        return zlib.crc32(file.read(4096), size & 0xFFFFFFFF)
