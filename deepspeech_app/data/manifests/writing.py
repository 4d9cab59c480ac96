"""Writing clips as a manifest, with NeMo's keys. Every command that lists clips does it here."""

import csv
import io
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from deepspeech_app.clip import Clip, Member
from deepspeech_app.data.manifests.own_columns import Cells, with_own_columns
from deepspeech_app.data.manifests.row import PLACE_KEYS, is_packed
from deepspeech_app.storage.outputs import Place, Writer
from deepspeech_app.storage.store import is_remote
from deepspeech_app.text.spreadsheet import escape_cell


def seen_from(folder: Path | None, clip: Clip) -> Clip:
    """The clip with the address that a manifest in this folder should give for its audio."""
    return clip.with_address(address_in(folder, clip.address))


def address_in(folder: Path | None, address: str) -> str:
    """Relative where the audio lies inside the folder, so that the folder can be moved whole."""
    if is_remote(address):
        return address
    path = Path(address).resolve()
    if not path.exists():
        return address
    if folder and path.is_relative_to(folder.resolve()):
        return str(path.relative_to(folder.resolve()))
    return str(path)


def manifest_entry(clip: Clip, **extra: Any) -> dict[str, Any]:
    """A clip's row: its own fields, then the extra columns, then the user's."""
    if clip.problem:  # a pack lists such a row without audio, so that the others keep their places
        entry = dict.fromkeys(PLACE_KEYS)
        return entry | {"audio_filepath": clip.path, "text": clip.text, "problem": clip.problem}
    entry = _packed_cells(clip, clip.member) if clip.member else _loose_cells(clip)
    entry |= {"speaker": clip.speaker, **extra}
    if clip.is_draft:
        entry["draft"] = clip.text  # so that a correction can be told from it
    return with_own_columns(entry, clip.own_columns or {})


def under_own_names(entry: Cells, clip: Clip) -> dict[str, Any]:
    """A loose clip's row, with its audio, text and speaker named as its manifest named them."""
    columns = {} if clip.member else clip.column_names or {}
    fields = {"audio_filepath": "audio", "text": "text", "speaker": "speaker"}
    names = {ours: columns[field][0] for ours, field in fields.items() if field in columns}
    return {names.get(name, name): cell for name, cell in entry.items()}


def _loose_cells(clip: Clip) -> dict[str, Any]:
    return {
        "audio_filepath": clip.path,
        "offset": clip.offset,
        "duration": round(clip.seconds, 6),
        "text": clip.text,
        "channel": clip.channel,
    }


def _packed_cells(clip: Clip, member: Member) -> dict[str, Any]:
    stated = clip.duration if member.stated_duration is None else member.stated_duration
    return {
        "shard": member.shard,  # first, since a pack's encoding is known by how it begins
        "byte_offset": member.start,
        "bytes": member.size,
        "crc32": member.crc32,
        "audio_filepath": clip.path,
        "text": clip.text,
        "duration": clip.duration,
        "fingerprint": clip.digest,
        "cut_channel": clip.channel,
        "cut_from": None if clip.offset is None else [clip.offset, stated],
    }


def json_line(entry: Cells) -> str:
    """An entry as one line of JSON, without its empty cells. Parquet's dates become text."""
    required = PLACE_KEYS if is_packed(entry) else ()
    cells = {name: cell for name, cell in entry.items() if cell is not None or name in required}
    return json.dumps(cells, ensure_ascii=False, default=str)


def write_manifest(place: Place, entries: Iterable[Cells], writer: Writer) -> None:
    """Write entries as CSV if the name ends so, and otherwise as JSON Lines."""
    if str(place).lower().endswith(".csv"):
        writer.write_text(place, _csv_text(list(entries)))
        return
    with writer.open(place) as file:
        for entry in entries:
            # A file name need not be UTF-8.
            file.write(json_line(entry).encode(errors="backslashreplace") + b"\n")


def _csv_text(entries: list[Cells]) -> str:
    names = dict.fromkeys(name for entry in entries for name in entry)
    used = [name for name in names if any(entry.get(name) is not None for entry in entries)]
    text = io.StringIO()
    text.write("\ufeff")  # without this mark, Excel takes UTF-8 for a code page
    table = csv.writer(text)
    table.writerow(map(_csv_cell, used))
    for entry in entries:
        table.writerow(_csv_cell(entry.get(name)) for name in used)
    return text.getvalue()


def _csv_cell(value: Any) -> Any:
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    return escape_cell(value)
