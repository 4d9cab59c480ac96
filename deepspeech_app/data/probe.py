"""Finding the audio behind each manifest row, and measuring it."""

import os
import zlib
from array import array
from collections.abc import Sequence
from enum import Enum, auto
from itertools import islice

import numpy as np

from deepspeech_app.audio.examine import Finding
from deepspeech_app.data.dataset import Utterances
from deepspeech_app.data.examining import examine_all
from deepspeech_app.data.manifests.files import read_manifest
from deepspeech_app.data.manifests.row import locate
from deepspeech_app.errors import UserError

# Past this many rows, `train` trusts stated durations: decoding every file would take hours.
TRUST_ABOVE_ROWS = 100_000
MOST_SECONDS = 30 * 60  # in one row; CTC's table grows with the square of it
_SLACK_SECONDS = 0.1  # rounding, and codecs that disagree about their own delay


class Depth(Enum):
    HEADERS = auto()  # enough to recognise the data of a run that resumes
    USUAL = auto()  # decode everything, unless the manifest is huge
    EVERYTHING = auto()


def probe_manifests(
    manifests: Sequence[str], depth: Depth = Depth.USUAL, max_rows: int | None = None
) -> Utterances:
    found = _read_rows(manifests, max_rows)
    trust = len(found) > TRUST_ABOVE_ROWS and depth is not Depth.EVERYTHING
    unsure = np.flatnonzero(found.durations <= 0).tolist() if trust else range(len(found))
    rows = [row for row in unsure if row not in found.problems]
    paths = list(dict.fromkeys(found.paths[row] for row in rows))
    findings = examine_all(paths, deep=depth is not Depth.HEADERS and not trust)
    marks = {path: audio_mark(path) for path in paths}
    for row in rows:
        found.audio_marks[row] = marks[found.paths[row]]
        if problem := _settle_duration(found, row, findings[found.paths[row]]):
            found.problems[row] = f"{found.paths[row]} {problem}"
    for row in np.flatnonzero(found.durations > MOST_SECONDS).tolist():
        found.problems.setdefault(
            row,
            f"{found.paths[row]} lasts {found.durations[row] / 60:.0f} minutes, over the limit of "
            f"{MOST_SECONDS // 60} for one row; cut it up with offset and duration",
        )
    return found


def _read_rows(manifests: Sequence[str], max_rows: int | None) -> Utterances:
    names: list[str] = []
    paths: list[str] = []
    texts: list[str] = []
    problems: dict[int, str] = {}
    lines, marks, sizes = array("q"), array("q"), array("q")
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
            marks.append(zlib.crc32((segment + " ".join(row.text.split())).encode()))
            sizes.append(size)
            offsets.append(-1 if row.offset is None else row.offset)
            durations.append(-1 if row.duration is None else row.duration)
        if len(paths) == len(names):
            raise UserError(f"The manifest {manifest} has no rows.")
        names += [manifest] * (len(paths) - len(names))
    return Utterances(
        manifests=names,
        lines=np.array(lines),
        paths=paths,
        texts=texts,
        offsets=np.array(offsets),
        durations=np.array(durations),
        text_marks=np.array(marks),
        audio_marks=np.array(sizes),
        problems=problems,
    )


def _settle_duration(found: Utterances, row: int, finding: Finding) -> str | None:
    """Replace the stated duration with the true one, or say what is wrong with the file."""
    offset, stated, seconds = found.offsets[row], found.durations[row], finding.seconds
    if finding.problem or not seconds:
        return finding.problem or "holds no audio"
    if offset >= 0:
        end = offset + max(stated, 0)
        if offset >= seconds or end > seconds + _SLACK_SECONDS:
            return f"lasts {seconds:.2f} s, but the row runs to {end:.2f} s"
        seconds = min(stated if stated > 0 else seconds, seconds - offset)
    elif stated >= 0 and abs(stated - seconds) > _SLACK_SECONDS:
        found.notes.append(
            f"{found.where(row)}: {found.paths[row]} lasts {seconds:.2f} s, not {stated:g} s. "
            "All of it is used; give an offset to use a part."
        )
    found.durations[row] = seconds
    return None


def audio_mark(path: str) -> int:
    """A cheap stand-in for a file's content: its size, and 4 kB from its middle."""
    try:
        with open(path, "rb") as file:
            size = os.fstat(file.fileno()).st_size
            file.seek(size // 2)
            return zlib.crc32(file.read(4096), size & 0xFFFFFFFF)
    except OSError:
        return 0
