"""Loading manifests into a table of clips, and checking the clips' audio."""

from collections.abc import Iterator, Sequence
from enum import Enum, auto
from itertools import islice

import numpy as np

from deepspeech_app.audio.decode import decode_blocks
from deepspeech_app.audio.headers import TOLERANCE_SECONDS
from deepspeech_app.audio.inspection import AudioInfo, Depth, inspect_files
from deepspeech_app.clip import Clip
from deepspeech_app.data.dataset import Fingerprint
from deepspeech_app.data.manifests.files import read_manifest
from deepspeech_app.data.manifests.locating import MISSING, locate, locate_audio
from deepspeech_app.data.manifests.row import Reading
from deepspeech_app.data.prefetching import prefetch
from deepspeech_app.data.spans import Indices
from deepspeech_app.data.table import ClipTable
from deepspeech_app.errors import AudioError, DataOutageError, UserError
from deepspeech_app.storage.digests import was_ever_read
from deepspeech_app.storage.files import split_address
from deepspeech_app.storage.store import CONNECTIONS, is_remote

# Above this many rows, `train` trusts the stated durations, as decoding all files would take hours.
MAX_CHECKED_ROWS = 100_000
MAX_SECONDS = 30 * 60  # in one row; CTC's table grows with the square of it


class AudioCheck(Enum):
    """How closely the audio is looked at."""

    HEADERS = auto()  # read only headers, as a resumed run does
    USUAL = auto()  # decode everything, unless the manifest is huge
    EVERYTHING = auto()


def load_clips(
    manifests: Sequence[str],
    check: AudioCheck = AudioCheck.USUAL,
    max_rows: int | None = None,
    stored: Fingerprint | None = None,
    keeps_columns: bool = False,
) -> ClipTable:
    """The rows of some manifests, each with its duration and digest, or with its problem.

    `max_rows` counts in each manifest. `stored` is the fingerprint of a run that is resumed.
    """
    table = _read_table(manifests, max_rows, keeps_columns)
    table.is_trusted = len(table) > MAX_CHECKED_ROWS and check is not AudioCheck.EVERYTHING
    if check is AudioCheck.EVERYTHING:
        _check_members(table)
    _check_files(table, check, stored)
    _check_lengths(table)
    return table


def _read_table(manifests: Sequence[str], max_rows: int | None, keeps_columns: bool) -> ClipTable:
    warnings: list[str] = []
    unused: dict[str, None] = {}

    def clips() -> Iterator[Clip]:
        for manifest in manifests:
            reading = Reading(manifest, warnings.append, unused=unused, keeps_columns=keeps_columns)
            listed = islice(read_manifest(manifest, reading), max_rows)
            first = next(listed, None)
            if first is None:
                raise UserError(f"The manifest {manifest} has no rows.")
            yield first
            yield from listed

    table = ClipTable(locate_audio(clips()))
    table.warnings = warnings
    table.unused_columns = list(unused)
    return table


def _check_files(table: ClipTable, check: AudioCheck, stored: Fingerprint | None) -> None:
    """Look at the audio of the rows that are not packed, no more closely than each needs."""
    rows = table.usable()
    rows = rows[~table.is_packed[rows]]
    is_decoded = check is not AudioCheck.HEADERS and not table.is_trusted
    if stored is not None and len(stored) == len(table):
        was_skipped = stored.numpy()[rows, 2] == 0
        _inspect(table, rows[was_skipped], Depth.SAMPLES)  # to tell whether they were mended
        rows = _take_unseen_on_trust(table, rows[~was_skipped], stored)
    if table.is_trusted:
        has_duration = table.durations[rows] > 0
        _inspect(table, rows[has_duration], Depth.NOTHING)
        rows = rows[~has_duration]
    _inspect(table, rows, Depth.SAMPLES if is_decoded else Depth.HEADER)


def _check_lengths(table: ClipTable) -> None:
    for row in np.flatnonzero(table.durations > MAX_SECONDS).tolist():
        length = f"{table.paths[row]} lasts {table.durations[row] / 60:.0f} minutes"
        limit = f"over the limit of {MAX_SECONDS // 60} for one row"
        table.problems.setdefault(row, f"{length}, {limit}; cut it up with `align`")


def _check_channel(table: ClipTable, row: int, info: AudioInfo) -> str | None:
    channel = table.channels.get(row)
    count = len(info.is_silent)  # 0 if the file was not decoded
    if channel is None or not count:
        return None
    if channel >= count:
        return f"has no channel {channel}: it has {count}, and they count from 0"
    return f"is silent on channel {channel}" if info.is_silent[channel] else None


def _take_unseen_on_trust(table: ClipTable, rows: Indices, stored: Fingerprint) -> Indices:
    """A new machine does not download a bucket to resume: each file is checked when it is read.

    Returns the other rows.
    """
    paths = (table.paths[row] for row in rows.tolist())
    is_unseen = np.array([is_remote(path) and not was_ever_read(path) for path in paths], bool)
    unseen = rows[is_unseen]
    table.audio_checksums[unseen] = stored.numpy()[unseen, 1]
    table.durations[unseen] = stored.numpy()[unseen, 2] / 1e9
    return np.asarray(rows[~is_unseen])


def _inspect(table: ClipTable, rows: Indices, depth: Depth) -> None:
    """Fill in these rows' digests, and their durations or problems."""
    paths = [table.paths[row] for row in rows.tolist()]
    infos = inspect_files(list(dict.fromkeys(paths)), depth)
    unreported = {path: info.warnings for path, info in infos.items() if info.warnings}
    for row, path in zip(rows.tolist(), paths, strict=True):
        info = infos[path]
        table.audio_checksums[row] = info.digest
        problem = info.problem
        if depth is not Depth.NOTHING:
            problem = _set_duration(table, row, info) or _check_channel(table, row, info)
        if problem:
            table.problems[row] = f"{path} {problem}"
        for warning in unreported.pop(path, ()):
            table.warnings.append(f"{table.where(row)}: {path} {warning}.")


def _check_members(table: ClipTable) -> None:
    """Decode the packed rows, and note their problems."""

    def problem(row: int) -> str | None:
        try:
            samples = sum(len(block) for block, _ in decode_blocks(table.clip(row)))
        except AudioError as error:
            return str(error)
        return None if samples else "no audio"

    rows = np.flatnonzero(table.is_packed).tolist()
    found = zip(rows, prefetch(problem, rows, CONNECTIONS), strict=True)
    table.problems |= {row: text for row, text in found if text}


def check_no_outage(table: ClipTable) -> None:
    """Raise DataOutageError if files came or went while they were checked.

    A new run would leave out, for good, the files that an outage hid.
    """
    missing = [row for row, problem in table.problems.items() if problem.endswith(MISSING)]
    if not missing:
        return
    usable = table.usable()
    present = usable[~table.is_packed[usable]][:1].tolist()  # an outage that lasts would hide it
    for row in missing + present:
        path = table.paths[row]
        found = locate(path, table.manifests[row])
        if row in present:
            has_changed = not found
        else:
            is_its_audio = table.problems[row] == f"{path} {MISSING}" and not table.is_packed[row]
            has_changed = is_its_audio and found is not None and not is_remote(found)
        if has_changed:
            raise DataOutageError(f"{table.where(row)}: {path} comes and goes.")


def check_shards(table: ClipTable) -> None:
    """Try a bucket's first shard, so that a new run does not wait for one that was never there."""
    address = next(iter(table.shards), "")
    if not is_remote(address):
        return
    store, name = split_address(address)
    try:
        store.get_range(name, 0, 1)
    except FileNotFoundError:
        raise UserError(f"{address} {MISSING}, though {table.manifests[0]} lists it.") from None


def _set_duration(table: ClipTable, row: int, info: AudioInfo) -> str | None:
    """Replace the stated duration with the true one, or say what is wrong with the file."""
    if info.problem or not info.seconds:
        return info.problem or "holds no audio"
    offset = table.offsets[row]
    stated = table.durations[row]
    if offset >= 0:
        info = info.of_segment(offset, max(stated, 0))
    elif stated >= 0 and abs(stated - info.seconds) > TOLERANCE_SECONDS:
        table.warnings.append(
            f"{table.where(row)}: {table.paths[row]} lasts {info.seconds:.2f} s, not {stated:g} s. "
            "All of it is used; give an offset to use a part."
        )
    if not info.problem:
        table.durations[row] = info.seconds
    return info.problem
