"""Loading manifests into a table of utterances, and fingerprinting it to notice any change."""

import hashlib
import zlib
from array import array
from collections.abc import Sequence
from enum import Enum, auto
from functools import cache, partial
from itertools import islice

import numpy as np
import torch

from deepspeech_app.audio.decode import decode_blocks
from deepspeech_app.audio.headers import TOLERANCE_SECONDS
from deepspeech_app.audio.inspection import AudioInfo, inspect_audio, inspect_files
from deepspeech_app.data.dataset import Fingerprint, UtteranceTable
from deepspeech_app.data.manifests.files import read_manifest
from deepspeech_app.data.manifests.row import Reading, Row, locate
from deepspeech_app.data.prefetching import prefetch
from deepspeech_app.data.strings import Strings
from deepspeech_app.errors import AudioError, DataOutageError, UserError
from deepspeech_app.storage.files import CONNECTIONS, split_address
from deepspeech_app.storage.store import is_remote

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
    with_origins: bool = False,
) -> UtteranceTable:
    """With a resumed run's `stored` fingerprint, files in buckets are checked only when read."""
    table, has_new_rows = _read_rows(manifests, max_rows, True, with_origins)
    if has_new_rows and stored is not None and not _starts_alike(table, stored):
        table, _ = _read_rows(manifests, max_rows, False, with_origins)
    table.is_trusted = len(table) > MAX_CHECKED_ROWS and check is not AudioCheck.EVERYTHING
    is_unknown = table.durations <= 0 if table.is_trusted else np.ones(len(table), bool)
    if table.members is not None:
        is_unknown &= table.members[:, 0] < 0
        if check is AudioCheck.EVERYTHING:
            _check_members(table)
    rows = [row for row in np.flatnonzero(is_unknown).tolist() if row not in table.problems]
    if stored is not None and len(stored) == len(table):
        remote = [row for row in rows if is_remote(table.paths[row])]
        table.audio_checksums[remote] = stored.numpy()[remote, 1]
        table.durations[remote] = stored.numpy()[remote, 2] / 1e9
        rows = [row for row in rows if not is_remote(table.paths[row])]
    paths = list(dict.fromkeys(table.paths[row] for row in rows))
    infos, checksums = _inspect(paths, check is not AudioCheck.HEADERS and not table.is_trusted)
    unreported = {path: info.warnings for path, info in infos.items() if info.warnings}
    for row in rows:
        path = table.paths[row]
        table.audio_checksums[row] = checksums[path]
        if problem := _set_duration(table, row, infos[path]) or _check_channel(
            table, row, infos[path]
        ):
            table.problems[row] = f"{path} {problem}"
        for warning in unreported.pop(path, ()):
            table.warnings.append(f"{table.where(row)}: {path} {warning}.")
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


def _inspect(paths: list[str], deep: bool) -> tuple[dict[str, AudioInfo], dict[str, int]]:
    """Each file's length or problem, and its checksum."""
    infos = inspect_files(paths, deep, checksums := dict.fromkeys(paths, 0))
    for path in paths:
        if not (checksums[path] or infos[path].problem):
            raise DataOutageError(f"{path} was there a moment ago, and cannot be read now.")
    return infos, checksums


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
    manifests: Sequence[str], max_rows: int | None, with_new_rows: bool, with_origins: bool
) -> tuple[UtteranceTable, bool]:
    """Also says whether there are rows that format version 1 took for titles."""
    has_new_rows = False
    warnings: list[str] = []
    unused: dict[str, None] = {}
    channels: dict[int, int] = {}
    names: list[str] = []
    origins: list[tuple[float | None, str | None]] = []
    paths, texts = Strings(), Strings()
    problems: dict[int, str] = {}
    shards: dict[str, int] = {}
    lines, checksums, sizes, members = array("q"), array("q"), array("q"), array("q")
    offsets, durations = array("d"), array("d")
    for manifest in manifests:
        find_shard = cache(partial(locate, manifest=manifest))
        rows = read_manifest(manifest, Reading(manifest, warnings.append, unused=unused))
        for row in islice((r for r in rows if with_new_rows or not r.was_title), max_rows):
            has_new_rows |= row.was_title
            if row.channel is not None:
                channels[len(lines)] = row.channel
            if with_origins:
                origins.append((row.segment[0], row.speaker))
            if member := row.member:
                file = find_shard(member.shard)
                path, size = row.path, member.fingerprint
                if loose := 4 * len(lines) - len(members):
                    members.extend([-1] * loose)
                shard = shards.setdefault(file[0] if file else member.shard, len(shards))
                members.extend((shard, member.start, member.size, member.crc32))
            else:
                file = None if row.problem else locate(row.path, manifest)
                path, size = file or (row.path, 0)
            if file is None:
                missing = member.shard if member else row.path
                problems[len(lines)] = row.problem or f"{missing} {_MISSING}"
            paths.append(path)
            texts.append(row.text)
            lines.append(row.line)
            checksums.append(_text_checksum(row))
            sizes.append(size)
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
        audio_checksums=np.asarray(sizes),
        problems=problems,
        shards=list(shards),
        members=np.frombuffer(members, np.int64).reshape(-1, 4) if shards else None,
        warnings=warnings,
        channels=channels,
        unused_columns=list(unused),
        origins=origins,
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


def restore_rows(table: UtteranceTable, stored: Fingerprint, may_skip: bool = False) -> None:
    """Restore the rows and durations that the run started with, or say what has changed.

    With `may_skip`, a row whose file has gone bad keeps its place, so the others keep their order.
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
            if "the transcript" in table.problems.get(row, ""):
                raise DataOutageError(f"{table.where(row)}: {table.problems[row]}.")
            cause = f" ({table.problems[row]})" if row in table.problems else ""
            raise _changed(table, row, f"its text or offset{cause}")
        elif row not in table.problems and (
            table.is_packed(row) or not (problem := inspect_audio(table.paths[row]).problem)
        ):
            raise _changed(table, row, "its audio")
        else:
            reason = table.problems.pop(row, None) or f"{table.paths[row]} {problem}"
            message = f"{table.where(row)}: {reason}, though it was fine before."
            if not may_skip:
                raise DataOutageError(message)
            table.warnings.append(message)
    table.durations, table.audio_checksums = old[:, 2] / 1e9, old[:, 1]


def _changed(table: UtteranceTable, row: int, what: str) -> UserError:
    return UserError(
        f"{table.where(row)}: {what} changed since the checkpoint. {DATA_CHANGED_ADVICE}"
    )


def digest(fingerprints: dict[str, Fingerprint]) -> dict[str, bytes]:
    return {name: hashlib.sha256(f.numpy().tobytes()).digest() for name, f in fingerprints.items()}
