"""Loading manifests into a table of utterances."""

import sys
import zlib
from array import array
from collections.abc import Sequence
from enum import Enum, auto
from functools import cache, partial
from itertools import islice

import numpy as np

from deepspeech_app.audio.decode import decode_blocks
from deepspeech_app.audio.headers import TOLERANCE_SECONDS
from deepspeech_app.audio.inspection import AudioInfo, Depth, inspect_files
from deepspeech_app.data.dataset import Fingerprint
from deepspeech_app.data.manifests.files import read_manifest
from deepspeech_app.data.manifests.own_columns import Cells
from deepspeech_app.data.manifests.row import Reading, Row, locate
from deepspeech_app.data.prefetching import prefetch
from deepspeech_app.data.spans import Indices
from deepspeech_app.data.splitting import stated_side
from deepspeech_app.data.strings import Strings
from deepspeech_app.data.table import UtteranceTable
from deepspeech_app.errors import AudioError, DataOutageError, UserError
from deepspeech_app.storage.digests import was_ever_read
from deepspeech_app.storage.files import CONNECTIONS, split_address
from deepspeech_app.storage.store import is_remote
from deepspeech_app.text.spreadsheet import escape_cell

# Above this many rows, `train` trusts the stated durations, as decoding all files would take hours.
MAX_CHECKED_ROWS = 100_000
MAX_SECONDS = 30 * 60  # in one row; CTC's table grows with the square of it
_MISSING = "does not exist"


class AudioCheck(Enum):
    HEADERS = auto()  # read only headers, as a resumed run does
    USUAL = auto()  # decode everything, unless the manifest is huge
    EVERYTHING = auto()


def load_utterances(
    manifests: Sequence[str],
    check: AudioCheck = AudioCheck.USUAL,
    max_rows: int | None = None,
    stored: Fingerprint | None = None,
    keeps_columns: bool = False,
) -> UtteranceTable:
    """`stored` is the fingerprint of a run that is resumed."""
    table, has_new_rows = _read_rows(manifests, max_rows, True, keeps_columns)
    if has_new_rows and stored is not None and not _starts_alike(table, stored):
        table, _ = _read_rows(manifests, max_rows, False, keeps_columns)
    table.is_trusted = len(table) > MAX_CHECKED_ROWS and check is not AudioCheck.EVERYTHING
    if table.members is not None and check is AudioCheck.EVERYTHING:
        _check_members(table)
    rows = table.usable()
    if table.members is not None:
        rows = rows[table.members[rows, 0] < 0]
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
    for row in np.flatnonzero(table.durations > MAX_SECONDS).tolist():
        length = f"{table.paths[row]} lasts {table.durations[row] / 60:.0f} minutes"
        limit = f"over the limit of {MAX_SECONDS // 60} for one row"
        table.problems.setdefault(row, f"{length}, {limit}; cut it up with `align`")
    return table


def _starts_alike(table: UtteranceTable, stored: Fingerprint) -> bool:
    return len(table) == len(stored) and int(table.text_checksums[0]) == int(stored[0, 0])


def _check_channel(table: UtteranceTable, row: int, info: AudioInfo) -> str | None:
    if (channel := table.channels.get(row)) is None or not (count := len(info.is_silent)):
        return None
    if channel >= count:
        return f"has no channel {channel}: it has {count}, and they count from 0"
    return f"is silent on channel {channel}" if info.is_silent[channel] else None


def _take_unseen_on_trust(table: UtteranceTable, rows: Indices, stored: Fingerprint) -> Indices:
    """A new machine does not download a bucket to resume: each file is checked when it is read.

    Returns the other rows.
    """
    paths = (table.paths[row] for row in rows.tolist())
    is_unseen = np.array([is_remote(path) and not was_ever_read(path) for path in paths], bool)
    unseen = rows[is_unseen]
    table.audio_checksums[unseen] = stored.numpy()[unseen, 1]
    table.durations[unseen] = stored.numpy()[unseen, 2] / 1e9
    return np.asarray(rows[~is_unseen])


def _inspect(table: UtteranceTable, rows: Indices, depth: Depth) -> None:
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


def _check_members(table: UtteranceTable) -> None:
    def problem(row: int) -> str | None:
        try:
            return None if sum(len(b) for b, _ in decode_blocks(table.source(row))) else "no audio"
        except AudioError as error:
            return str(error)

    rows = [row for row in range(len(table)) if table.is_packed(row)]
    found = zip(rows, prefetch(problem, rows, CONNECTIONS), strict=True)
    table.problems |= {row: text for row, text in found if text}


def _read_rows(
    manifests: Sequence[str], max_rows: int | None, with_new_rows: bool, keeps_columns: bool
) -> tuple[UtteranceTable, bool]:
    """Also says whether there are rows that format version 1 took for titles."""
    has_new_rows = False
    warnings: list[str] = []
    unused: dict[str, None] = {}
    channels: dict[int, int] = {}
    names: list[str] = []
    speakers: list[str] = []
    own_columns: list[Cells] = []
    escaped: dict[int, int] = {}
    origins, sides, drafts = array("d"), array("q"), array("b")
    paths, texts = Strings(), Strings()
    problems: dict[int, str] = {}
    shards: dict[str, int] = {}
    lines, checksums, digests, members = array("q"), array("q"), array("q"), array("q")
    offsets, durations = array("d"), array("d")
    for manifest in manifests:
        find_shard = cache(partial(locate, manifest=manifest))
        reading = Reading(manifest, warnings.append, unused=unused, keeps_columns=keeps_columns)
        rows = read_manifest(manifest, reading)
        for row in islice((r for r in rows if with_new_rows or not r.was_title), max_rows):
            has_new_rows |= row.was_title
            if row.channel is not None:
                channels[len(lines)] = row.channel
            if keeps_columns:
                own_columns.append(row.own_columns or {})
            if (cell := escape_cell(row.text)) != row.text:
                escaped[len(lines)] = _text_checksum(row._replace(text=cell))
            origin, _ = row.segment
            origins.append(-1 if origin is None else origin)
            speakers.append(sys.intern(row.speaker or ""))
            sides.append(stated_side(row.split))
            drafts.append(row.is_draft)
            if member := row.member:
                file = find_shard(member.shard)
                path, digest = row.path, member.fingerprint
                if loose := 4 * len(lines) - len(members):
                    members.extend([-1] * loose)
                shard = shards.setdefault(file[0] if file else member.shard, len(shards))
                members.extend((shard, member.start, member.size, member.crc32))
            else:
                file = None if row.problem else locate(row.path, manifest)
                path, digest = file[0] if file else row.path, 0
            if file is None:
                missing = member.shard if member else row.path
                problems[len(lines)] = row.problem or f"{missing} {_MISSING}"
            paths.append(path)
            texts.append(row.text)
            lines.append(row.line)
            checksums.append(_text_checksum(row))
            digests.append(digest)
            offsets.append(-1 if row.offset is None else row.offset)
            durations.append(-1 if row.duration is None else row.duration)
        if len(paths) == len(names):
            raise UserError(f"The manifest {manifest} has no rows.")
        names += [manifest] * (len(paths) - len(names))
    if shards:
        members.extend([-1] * (4 * len(paths) - len(members)))
    table = UtteranceTable(
        manifests=names,
        lines=np.asarray(lines),
        paths=paths,
        texts=texts,
        offsets=np.asarray(offsets),
        durations=np.asarray(durations),
        text_checksums=np.asarray(checksums),
        audio_checksums=np.asarray(digests),
        origins=np.asarray(origins),
        speakers=speakers,
        stated_sides=np.asarray(sides),
        is_draft=np.asarray(drafts, bool),
        problems=problems,
        shards=list(shards),
        members=np.frombuffer(members, np.int64).reshape(-1, 4) if shards else None,
        warnings=warnings,
        channels=channels,
        unused_columns=list(unused),
        own_columns=own_columns,
        escaped_checksums=escaped,
    )
    return table, has_new_rows


def _text_checksum(row: Row) -> int:
    offset, duration = row.segment
    segment = "" if offset is None else f"{offset:.6f} {duration or 0:.6f} "
    # Channel 0 stays out, so that format version 1's runs on mono files keep their checksums.
    segment += f"channel {row.channel} " if row.channel else ""
    return zlib.crc32((segment + " ".join(row.text.split())).encode())


def check_no_outage(table: UtteranceTable) -> None:
    """A new run would leave out, for good, the files that an outage hid while they were checked."""
    missing = [row for row, problem in table.problems.items() if problem.endswith(_MISSING)]
    rows = range(len(table))
    loose = (row for row in rows if not (row in table.problems or table.is_packed(row)))
    for row in [*missing, *islice(loose, bool(missing))]:
        path, is_missing = table.paths[row], row in table.problems
        found = None if table.is_packed(row) else locate(path, table.manifests[row])
        is_listed = not is_missing or table.problems[row] == f"{path} {_MISSING}"
        if is_listed and not (found and is_remote(found[0])) and bool(found) == is_missing:
            raise DataOutageError(f"{table.where(row)}: {path} comes and goes.")


def check_shards(table: UtteranceTable) -> None:
    """Shards that were never readable are an error before step 1, and no outage to wait for."""
    for address in filter(is_remote, table.shards[:1]):
        store, name = split_address(address)
        try:
            store.get_range(name, 0, 1)
        except FileNotFoundError:
            raise UserError(
                f"{address} {_MISSING}, though {table.manifests[0]} lists it."
            ) from None


def _set_duration(table: UtteranceTable, row: int, info: AudioInfo) -> str | None:
    """Replace the stated duration with the true one, or say what is wrong with the file."""
    offset, stated, seconds = table.offsets[row], table.durations[row], info.seconds
    if info.problem or not seconds:
        return info.problem or "holds no audio"
    if offset >= 0:
        end = offset + max(stated, 0)
        if offset >= seconds or end > seconds + TOLERANCE_SECONDS:
            return f"lasts {seconds:.2f} s, but the row runs to {end:.2f} s"
        seconds = min(stated if stated > 0 else seconds, seconds - offset)
    elif stated >= 0 and abs(stated - seconds) > TOLERANCE_SECONDS:
        table.warnings.append(
            f"{table.where(row)}: {table.paths[row]} lasts {seconds:.2f} s, not {stated:g} s. "
            "All of it is used; give an offset to use a part."
        )
    table.durations[row] = seconds
    return None
