"""Packing a manifest's audio into tar shards, with a manifest of each row's bytes in them.

A run on the packed rows has the same bits as a run on the loose ones. So every row keeps its place,
even one that cannot be used, and its samples do not change.
"""

import hashlib
import io
import json
import logging
import re
import tarfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path, PurePath
from typing import IO, Any

import numpy as np
import soundfile

from deepspeech_app.audio.decode import decode_blocks
from deepspeech_app.audio.source import open_encoded
from deepspeech_app.clip import Member
from deepspeech_app.config.commands import PackConfig
from deepspeech_app.data.clips import MAX_CHECKED_ROWS, AudioCheck, load_clips
from deepspeech_app.data.manifests.columns import column_meaning
from deepspeech_app.data.manifests.files import read_manifest
from deepspeech_app.data.manifests.row import Reading
from deepspeech_app.data.manifests.writing import manifest_entry, write_manifest
from deepspeech_app.data.prefetching import prefetch
from deepspeech_app.data.screening import describe_problems, first_few
from deepspeech_app.data.spans import Indices
from deepspeech_app.data.table import ClipTable
from deepspeech_app.errors import AudioError, UserError
from deepspeech_app.storage.local import PARTIAL_SUFFIX
from deepspeech_app.storage.outputs import Writer
from deepspeech_app.storage.store import Store, get_bytes, open_store, put_bytes

log = logging.getLogger(__name__)

MANIFEST = "manifest.jsonl"
_READERS = 4
_SHARD = re.compile(r"shard-\d{5,}-[0-9a-f]{8}(?=\.tar|\.index\.json)")

Index = dict[str, list[int]]  # a row's number: the start, size and CRC-32 of its audio


def pack(config: PackConfig, show: Callable[[float], None]) -> str:
    """Write the shards that the target lacks, and its manifest. Returns a line about them."""
    store = open_store(config.target)
    present = set(store.list())
    writer = Writer("pack", config.overwrite)
    manifest = f"{store.address}/{MANIFEST}"
    writer.check({"target": manifest}, [config.manifest])
    table = _checked_table(config.manifest)
    shards = _plan_shards(table, 60 * config.shard_minutes)
    if MANIFEST in present and not config.overwrite:
        _refuse_other_data(manifest, table)
    for left_by_a_kill in Path(store.address).glob(f".shard-*{PARTIAL_SUFFIX}"):
        left_by_a_kill.unlink()
    members: dict[int, Member] = {}
    for name, rows in shards.items():
        # The index is written second, so a shard that has one is whole.
        if not {name, _index_name(name)} <= present:
            index: Index = {}
            store.put(name, partial(_write_shard, table, rows, index), replace=True)
            put_bytes(store, _index_name(name), json.dumps(index).encode())
        index = json.loads(get_bytes(store, _index_name(name)))
        members |= {int(row): Member(name, *place) for row, place in index.items()}
        show(len(members) / (len(table) - len(table.problems)))
    _delete_outdated(store, present, shards)
    write_manifest(manifest, _entries(table, config.manifest, members), writer)
    hours = sum(table.durations[rows].sum() for rows in shards.values()) / 3600
    return f"{manifest}: {len(members)} rows, {hours:.2f} h, in {len(shards)} shards"


def _checked_table(manifest: str) -> ClipTable:
    table = load_clips([manifest])
    if table.shards:
        raise UserError(f"{manifest} is packed already. To move it, copy its folder.")
    if len(table) > MAX_CHECKED_ROWS:  # `train` would trust its durations, so those are kept
        table.problems |= load_clips([manifest], AudioCheck.EVERYTHING).problems
    problems = first_few(describe_problems(table))
    if len(table.problems) == len(table):
        raise UserError(f"{problems}\nNo row of {manifest} can be used.")
    if table.warnings:
        log.warning("%s", first_few(table.warnings))
    if problems:
        count = f"{len(table.problems)} of {len(table)} rows"
        log.warning("%s\n%s are listed without audio, and `train` will skip them.", problems, count)
    table.durations = (table.durations * 1e9).round() / 1e9  # as a run's fingerprint rounds them
    return table


def _plan_shards(table: ClipTable, seconds: float) -> dict[str, Indices]:
    """A shard's name holds a hash of its rows, so a changed row gives another name."""
    rows = table.usable()
    starts = (table.durations[rows].cumsum() - table.durations[rows]) // seconds
    shards = {}
    for number, part in enumerate(np.split(rows, np.flatnonzero(np.diff(starts)) + 1)):
        columns = np.stack([part, table.text_checksums[part], table.audio_checksums[part]])
        digest = hashlib.sha256(columns.tobytes()).hexdigest()
        shards[f"shard-{number:05d}-{digest[:8]}.tar"] = part
    return shards


def _index_name(shard: str) -> str:
    return shard.removesuffix(".tar") + ".index.json"


def _refuse_other_data(manifest: str, table: ClipTable) -> None:
    """A pack is brought up to date, but a mistyped target must not cost another corpus its own."""
    digests = set(table.audio_checksums.tolist())
    texts = set(table.texts)
    is_kept = [
        clip.digest in digests or clip.text in texts
        for clip in read_manifest(manifest)
        if clip.member
    ]
    if is_kept.count(False) > len(is_kept) / 2:
        raise UserError(
            f"{manifest} exists, and lists other data. Use another target, or add overwrite=true."
        )


def _delete_outdated(store: Store, present: set[str], planned: Iterable[str]) -> None:
    """Delete the shards that no manifest lists, since they may hold audio that was withdrawn."""
    needed = set(_SHARD.findall(" ".join(planned)))
    for name in present - {MANIFEST}:
        if name.endswith(".jsonl"):
            needed.update(_SHARD.findall(get_bytes(store, name).decode(errors="replace")))
    for name in sorted(present):  # an index goes before its shard
        stem = name.removesuffix(".tar").removesuffix(".index.json")
        if (match := _SHARD.match(name)) and match[0] == stem and stem not in needed:
            store.delete(name)


def _write_shard(table: ClipTable, rows: Indices, index: Index, file: IO[bytes]) -> None:
    """In WebDataset's layout: NUMBER.wav beside NUMBER.txt."""
    numbers = rows.tolist()
    with tarfile.open(fileobj=file, mode="w", format=tarfile.USTAR_FORMAT) as tar:
        members = prefetch(partial(_member, table), numbers, _READERS)
        for row, (suffix, audio) in zip(numbers, members, strict=True):
            index[str(row)] = [tar.offset + tarfile.BLOCKSIZE, len(audio), zlib.crc32(audio)]
            for kind, data in ((suffix, audio), (".txt", table.texts[row].encode())):
                header = tarfile.TarInfo(f"{row:09d}{kind}")
                header.size = len(data)
                tar.addfile(header, io.BytesIO(data))


def _member(table: ClipTable, row: int) -> tuple[str, bytes]:
    """A whole file as it is. A segment or a channel is decoded, to cost only its own size."""
    clip = table.clip(row)
    suffix = PurePath(clip.path).suffix.lower()
    try:
        if clip.offset is None and clip.channel is None:
            with open_encoded(clip) as file:
                data = file.read()
            if suffix != ".mp3" or _is_recognised(data):
                is_plain = suffix[1:].isalnum() and suffix.isascii() and len(suffix) < 9
                return suffix if is_plain and suffix != ".txt" else ".audio", data
        blocks = list(decode_blocks(clip)) or [(np.zeros(0, np.float32), 16_000)]
    except (AudioError, OSError) as error:
        raise UserError(f"{clip.where}: {error}. Repeat the command to go on.") from error
    return _encode_exactly(np.concatenate([block for block, _ in blocks]), blocks[0][1])


def _is_recognised(data: bytes) -> bool:
    """libsndfile knows some MP3 files only by their name."""
    try:
        return bool(soundfile.info(io.BytesIO(data)))
    except soundfile.SoundFileError:
        return False


def _encode_exactly(samples: Any, rate: int) -> tuple[str, bytes]:
    """As FLAC if that loses nothing, and otherwise as floats."""
    integers = (samples * 32_768).clip(-32_768, 32_767).astype(np.int16)
    if len(samples) and rate <= 655_350 and np.array_equal(integers / 32_768, samples):
        file = io.BytesIO()
        soundfile.write(file, integers, rate, format="FLAC")
        return ".flac", file.getvalue()
    # Not soundfile's WAV, whose header for floats holds the time of writing.
    # AU's is the mark `.snd`, the data's start and size, 6 for floats, the rate and the channels.
    header = np.array([0x2E736E64, 24, samples.nbytes, 6, rate, 1], ">u4")
    return ".au", header.tobytes() + samples.astype(">f4").tobytes()


def _entries(table: ClipTable, source: str, members: dict[int, Member]) -> Iterator[dict[str, Any]]:
    """The packed rows. `source` is read again, for its own columns and its paths as written."""
    reading = Reading(source, lambda _: None, keeps_columns=True)
    for row, listed in enumerate(read_manifest(source, reading)):
        if row not in members:
            yield manifest_entry(listed._replace(problem=table.problems[row]))
            continue
        own = listed.own_columns or {}
        packed = table.clip(row)._replace(
            path=listed.path,
            member=members[row]._replace(stated_duration=listed.duration or 0),
            own_columns={name: cell for name, cell in own.items() if not _is_split(name)},
        )
        yield manifest_entry(packed, split=listed.split or None)


def _is_split(name: str) -> bool:
    meaning = column_meaning(name)
    return meaning is not None and meaning.field == "split"
