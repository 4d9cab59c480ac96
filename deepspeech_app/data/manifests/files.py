"""Reading a manifest in any format, and writing one as JSON Lines with NeMo's keys."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import count
from pathlib import Path
from typing import IO, Any, TextIO

from deepspeech_app.data.manifests import fairseq, parquet, workbook
from deepspeech_app.data.manifests.columns import RowError, recognise_columns
from deepspeech_app.data.manifests.row import (
    MAX_CHARACTERS,
    Reading,
    Row,
    make_packed_row,
    make_row,
)
from deepspeech_app.data.manifests.table import read_table
from deepspeech_app.errors import UserError
from deepspeech_app.storage.local import write_text
from deepspeech_app.storage.store import is_remote
from deepspeech_app.text.encoding import as_text, open_bytes

MAX_DOCUMENT_CHARACTERS = 1 << 30

_OPENS_DOCUMENT = re.compile(r'\s*(\[\s*[\[{\]]|\{\s*"(root_path|samples)"|\{[ \t]*\n)')
_OPENS_ROW = re.compile(r'^[ \t]*\{\s*"\w+"\s*:', re.MULTILINE)


def read_manifest(path: str, reading: Reading | None = None) -> Iterator[Row]:
    """Every row. A row that cannot be parsed has its `problem` set."""
    if Path(path).is_dir():
        raise UserError(
            f"{path} is a folder. Name the manifest or table in it, "
            "or make manifests with `prepare corpus=folder`."
        )
    reading = reading or Reading(path)
    book, _, sheet = path.rpartition("#")
    if not book.lower().endswith(workbook.SUFFIXES):
        book, sheet = path, ""
    with open_bytes(book, "manifest") as raw:
        signature = raw.read(4)
        raw.seek(0)
        if signature in workbook.SIGNATURES:
            yield from workbook.read_workbook(raw, sheet, reading)
        elif signature == parquet.SIGNATURE:
            yield from parquet.read_parquet(raw, reading)
        else:
            yield from _read_text(raw, reading)


def _read_text(raw: IO[bytes], reading: Reading) -> Iterator[Row]:
    path = reading.manifest
    with as_text(raw, path, own_prefix=b'{"shard": "shard-') as file:
        start, head = file.tell(), file.read(1 << 16)
        file.seek(start)
        if not head.strip() and len(head) < 1 << 16:
            return
        if _OPENS_DOCUMENT.match(head):
            text = file.read(MAX_DOCUMENT_CHARACTERS + 1)
            if len(text) > MAX_DOCUMENT_CHARACTERS:
                raise UserError(f"{path}:1: one JSON document may hold 1 GB. Use JSON Lines.")
            yield from read_json_document(text, reading)
        elif head.lstrip().startswith("{") or _OPENS_ROW.search(head):
            yield from read_json_lines(_numbered_lines(file, path), reading)
        elif lines := [line for _, line in _numbered_lines(file, path)]:
            if fairseq.is_fairseq(lines) and (found := fairseq.find_transcripts(path)):
                yield from fairseq.read_fairseq(lines, *found, reading)
            elif fairseq.is_fairseq(lines) and os.path.isdir(lines[0].strip()):
                raise UserError(
                    f"{path}:1: fairseq's manifest needs its .wrd or .ltr file beside it."
                )
            elif any(map(str.strip, lines)):
                yield from read_table(lines, reading)


def _numbered_lines(file: TextIO, path: str) -> Iterator[tuple[int, str]]:
    for number in count(1):
        line = file.readline(MAX_CHARACTERS + 2)
        if not line:
            return
        if len(line) > MAX_CHARACTERS + 1:
            raise UserError(f"{path}:{number}: the line is over {MAX_CHARACTERS:,} characters.")
        yield number, line.removeprefix("\ufeff")  # concatenated files keep their BOMs


def manifest_line(entry: Mapping[str, Any]) -> str:
    """Cells without a value are left out. Parquet's dates and decimals become text."""
    filled = {name: value for name, value in entry.items() if value is not None}
    return json.dumps(filled, ensure_ascii=False, default=str) + "\n"


def write_manifest(path: Path, entries: Iterable[Mapping[str, Any]]) -> None:
    write_text(path, "".join(map(manifest_line, entries)))


def path_in_manifest(address: str, folder: Path | None) -> str:
    """Relative where the audio lies inside the manifest's folder, so that it can be moved whole."""
    if is_remote(address) or not (path := Path(address).resolve()).exists():
        return address
    is_inside = folder and path.is_relative_to(folder.resolve())
    return str(path.relative_to(folder.resolve()) if folder and is_inside else path)


MAX_NESTING = 100

_STRING_OR_BRACKET = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"?|[\[\]{}]')


def read_json_lines(lines: Iterable[tuple[int, str]], reading: Reading) -> Iterator[Row]:
    for number, line in lines:
        if not line.strip():
            continue
        try:
            yield _row(number, _parse(line), reading)
        except json.JSONDecodeError as error:
            yield Row(number, problem=f"this is not valid JSON (column {error.colno})")
        except ValueError as error:
            yield Row(number, problem=str(error))


def read_json_document(text: str, reading: Reading) -> Iterator[Row]:
    manifest = reading.manifest
    try:
        document = _parse(text)
    except json.JSONDecodeError as error:
        raise UserError(
            f"{manifest}:{error.lineno}: this is not valid JSON: {error.msg}."
        ) from None
    except ValueError as error:
        raise UserError(f"{manifest}:1: {error}.") from None
    entries, root, depth = document, "", 2
    if isinstance(document, dict):
        entries, root, depth = document.get("samples"), document.get("root_path") or "", 3
    if not isinstance(entries, list) or not isinstance(root, str):
        raise UserError(
            f'{manifest}:1: expected one JSON object on each line, or {{"root_path": FOLDER, '
            '"samples": [...]}.'
        )
    lines = _object_line_numbers(text, depth)
    is_located = len(lines) == len(entries) and len(set(lines)) == len(lines)
    for index, entry in enumerate(entries):
        number = lines[index] if is_located else index + 1  # without lines, count the samples
        try:
            yield _row(number, entry, reading, root)
        except RowError as error:
            yield Row(number, problem=str(error))


def _parse(text: str) -> Any:
    if text.count("[") + text.count("{") > MAX_NESTING:
        for depth, _ in _openings(text):
            if depth > MAX_NESTING:
                raise RowError(f"it is nested more than {MAX_NESTING} deep")
    return json.loads(text)


def _openings(text: str) -> Iterator[tuple[int, int]]:
    """The depth and the position of each opening bracket."""
    depth = 0
    for match in _STRING_OR_BRACKET.finditer(text):
        depth += (match[0] in "[{") - (match[0] in "]}")
        if match[0] in "[{":
            yield depth, match.start()


def _object_line_numbers(text: str, wanted_depth: int) -> list[int]:
    lines, line, counted = [], 1, 0
    for depth, position in _openings(text):
        if depth == wanted_depth:
            line, counted = line + text.count("\n", counted, position), position
            lines.append(line)
    return lines


def _row(number: int, entry: Any, reading: Reading, root: str = "") -> Row:
    if not isinstance(entry, dict):
        raise RowError("this is not a JSON object")
    if "shard" in entry and "byte_offset" in entry and "crc32" in entry:
        return make_packed_row(number, entry)
    columns = recognise_columns(names := tuple(entry), reading.needs_text)
    if not columns:
        keys = 'keys "audio_filepath" and "text"' if reading.needs_text else 'key "audio_filepath"'
        raise RowError(f"it needs the {keys}")
    reading.account_for(names, columns, number)
    return make_row(number, entry, columns, reading, root)
