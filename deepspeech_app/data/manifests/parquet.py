"""Parquet files as manifests, with the audio inside as Hugging Face data sets publish it.

One clip cannot be read without the rest of its row group, so the clips are copied out to files.
"""

import hashlib
import io
from collections.abc import Iterator
from pathlib import Path, PurePath
from typing import IO, Any

import numpy as np
import soundfile

from deepspeech_app.audio.decode import RATES
from deepspeech_app.audio.source import SUFFIXES
from deepspeech_app.clip import Clip
from deepspeech_app.data.manifests.columns import (
    TIMES,
    Columns,
    RowError,
    column_meaning,
    recognise_columns,
)
from deepspeech_app.data.manifests.row import Reading, make_clip
from deepspeech_app.errors import UserError, require
from deepspeech_app.storage.local import atomic_write, cache_folder

SIGNATURE = b"PAR1"
MAX_ROWS = 10_000_000
MAX_GROUP_BYTES = 2_000_000_000
_BATCH_ROWS = 32


def read_parquet(file: IO[bytes], reading: Reading) -> Iterator[Clip]:
    """A clip for every row, with the row's number, from 1, as its line."""
    path = reading.manifest
    arrow = require("pyarrow", "parquet", "A Parquet file")
    parquet = require("pyarrow.parquet", "parquet", "A Parquet file")
    try:
        table = parquet.ParquetFile(file, buffer_size=1 << 20)
        _check_limits(table.metadata, path)
        columns = _choose_columns(table.schema_arrow, arrow.types, reading)
        audio, _ = columns["audio"]
        names = [name for name, _ in columns.values()]
        if reading.keeps_columns:
            names += [each.name for each in table.schema_arrow if _is_own(each, names, arrow.types)]
        batches = table.iter_batches(_BATCH_ROWS, columns=names, use_threads=False)
        entries = (entry for batch in batches for entry in batch.to_pylist())
        for number, entry in enumerate(entries, 1):
            try:
                entry[audio] = _audio_path(entry[audio], reading)
                yield make_clip(number, entry, columns, reading)
            except RowError as error:
                yield reading.bad_row(number, str(error))
    except (arrow.ArrowException, OSError, ValueError, OverflowError) as error:
        raise UserError(f"{path} is a damaged Parquet file: {str(error).strip()[:200]}") from error


def _is_own(column: Any, used: list[str], types: Any) -> bool:
    """Arrays and bytes are no cells of a manifest."""
    return not (column.name in used or _is_bytes(column, types) or types.is_nested(column.type))


def _is_bytes(column: Any, types: Any) -> bool:
    return bool(types.is_binary(column.type) or types.is_large_binary(column.type))


def _check_limits(metadata: Any, path: str) -> None:
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    if metadata.num_rows > MAX_ROWS or any(g.total_byte_size > MAX_GROUP_BYTES for g in groups):
        raise UserError(
            f"{path} is over Parquet's limits here: {MAX_ROWS:,} rows, and "
            f"{MAX_GROUP_BYTES // 10**9} GB in a row group. Write it in smaller parts."
        )


def _choose_columns(schema: Any, types: Any, reading: Reading) -> Columns:
    def holds_audio(column: Any) -> bool:
        if types.is_struct(column.type):
            return bool({"bytes", "array"} & {part.name for part in column.type})
        return _is_bytes(column, types)

    names = schema.names
    inside = [column.name for column in schema if holds_audio(column)]
    if "audio" in inside:
        inside = ["audio"]
    if len(inside) == 1:
        # Such a clip has been cut already. Other paths and times say where it came from.
        fields = {name: meaning.field for name in names if (meaning := column_meaning(name))}
        names = [name for name, field in fields.items() if field not in ("audio", *TIMES)]
        names.append("audio")
    try:
        columns = recognise_columns(tuple(names), reading.needs_text)
    except RowError as error:
        raise UserError(f"{reading.manifest}:1: {error}. Rename one.") from None
    if not columns:
        raise UserError(
            f"{reading.manifest}:1: cannot tell which columns hold the audio and the text. "
            f'Name them "audio" and "text". It has {", ".join(schema.names)}.'
        )
    if len(inside) == 1:
        columns = columns | {"audio": (inside[0], 1.0)}
    reading.account_for(tuple(schema.names), columns, 1, has_times=len(inside) != 1)
    return columns


def _audio_path(cell: Any, reading: Reading) -> Any:
    """The path that a cell names, or that of a copy of the audio that it holds."""
    if isinstance(cell, bytes):
        cell = {"bytes": cell}
    if not isinstance(cell, dict):
        return cell
    data = cell.get("bytes")
    suffix = PurePath(str(cell.get("path"))).suffix.lower()
    if cell.get("array") is not None:
        data = _as_flac(cell["array"], cell.get("sampling_rate"))
        suffix = ".flac"
    if not isinstance(data, bytes):
        return cell.get("path")
    # By content, since the stored name may be missing, repeated or unsafe.
    name = hashlib.sha256(data).hexdigest()[:24] + (suffix if suffix in SUFFIXES else ".audio")
    path = Path(reading.audio_folder or cache_folder() / "parquet", name[:2], name).absolute()
    try:
        if not (path.is_file() and path.stat().st_size == len(data)):
            with atomic_write(path) as file:
                file.write(data)
    except OSError as error:
        raise UserError(f"Cannot copy a clip to {path.parent}: {error.strerror}.") from error
    return str(path)


def _as_flac(samples: Any, rate: Any) -> bytes:
    file = io.BytesIO()
    try:
        array = np.array(samples, np.float64)
        if array.ndim != 1 or rate not in RATES:
            raise ValueError
        soundfile.write(file, array / max(1, np.abs(array).max()), rate, "PCM_24", format="FLAC")
    except (soundfile.SoundFileError, TypeError, ValueError):
        raise RowError("its audio is not an array of samples with a sampling_rate") from None
    return file.getvalue()
