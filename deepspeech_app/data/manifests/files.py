"""Reading a manifest in any format."""

import json
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import IO, Any, TextIO

from deepspeech_app.clip import Clip
from deepspeech_app.data.manifests import fairseq, parquet, workbook
from deepspeech_app.data.manifests.columns import RowError, recognise_columns
from deepspeech_app.data.manifests.row import (
    MAX_CHARACTERS,
    Reading,
    is_packed,
    make_clip,
    make_packed_clip,
)
from deepspeech_app.data.manifests.table import read_table
from deepspeech_app.errors import UserError
from deepspeech_app.text.encoding import as_text, open_bytes

MAX_DOCUMENT_CHARACTERS = 1 << 30
MAX_NESTING = 100
_HEAD_CHARACTERS = 1 << 16  # by which the format is told

_OPENS_DOCUMENT = re.compile(r'\s*(\[\s*[\[{\]]|\{\s*"(root_path|samples)"|\{[ \t]*\n)')
_OPENS_ROW = re.compile(r'^[ \t]*\{\s*"\w+"\s*:', re.MULTILINE)
_STRING_OR_BRACKET = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"?|[\[\]{}]')


def read_manifest(path: str, reading: Reading | None = None) -> Iterator[Clip]:
    """A clip for every row, with its path as written. One that cannot be parsed has a `problem`."""
    if Path(path).is_dir():
        raise UserError(
            f"{path} is a folder. Name the manifest or table in it, "
            "or make manifests with `prepare corpus=folder`."
        )
    reading = reading or Reading(path)
    book, _, sheet = path.rpartition("#")
    if not book.lower().endswith(workbook.SUFFIXES):
        book = path
        sheet = ""
    with open_bytes(book, "manifest") as raw:
        signature = raw.read(4)
        raw.seek(0)
        if signature in workbook.SIGNATURES:
            yield from workbook.read_workbook(raw, sheet, reading)
        elif signature == parquet.SIGNATURE:
            yield from parquet.read_parquet(raw, reading)
        else:
            yield from _read_text(raw, reading)


def _read_text(raw: IO[bytes], reading: Reading) -> Iterator[Clip]:
    path = reading.manifest
    with as_text(raw, path, own_prefix=b'{"shard": "shard-') as file:
        start = file.tell()
        head = file.read(_HEAD_CHARACTERS)
        file.seek(start)
        if _OPENS_DOCUMENT.match(head):
            yield from _read_json_document(file, reading)
        elif head.lstrip().startswith("{") or _OPENS_ROW.search(head):
            yield from _read_json_lines(file, reading)
        else:
            lines = [line for _, line in _numbered_lines(file, path)]
            if any(map(str.strip, lines)):
                yield from fairseq.read_fairseq(lines, reading) or read_table(lines, reading)


def _numbered_lines(file: TextIO, path: str) -> Iterator[tuple[int, str]]:
    read_line = partial(file.readline, MAX_CHARACTERS + 2)
    for number, line in enumerate(iter(read_line, ""), 1):
        if len(line) > MAX_CHARACTERS + 1:
            raise UserError(f"{path}:{number}: the line is over {MAX_CHARACTERS:,} characters.")
        yield number, line.removeprefix("\ufeff")  # concatenated files keep their BOMs


def _read_json_lines(file: TextIO, reading: Reading) -> Iterator[Clip]:
    for number, line in _numbered_lines(file, reading.manifest):
        if not line.strip():
            continue
        try:
            yield _row(number, _parse(line), reading)
        except json.JSONDecodeError as error:
            yield reading.bad_row(number, f"this is not valid JSON (column {error.colno})")
        except ValueError as error:
            yield reading.bad_row(number, str(error))


def _read_json_document(file: TextIO, reading: Reading) -> Iterator[Clip]:
    """A list of rows, or the predecessor's V3 manifest."""
    manifest = reading.manifest
    text = file.read(MAX_DOCUMENT_CHARACTERS + 1)
    if len(text) > MAX_DOCUMENT_CHARACTERS:
        raise UserError(f"{manifest}:1: one JSON document may hold 1 GB. Use JSON Lines.")
    try:
        document = _parse(text)
    except json.JSONDecodeError as error:
        where = f"{manifest}:{error.lineno}"
        raise UserError(f"{where}: this is not valid JSON: {error.msg}.") from None
    except ValueError as error:
        raise UserError(f"{manifest}:1: {error}.") from None
    depth = 3  # of the rows' opening brackets
    if isinstance(document, list):
        document = {"samples": document}
        depth = 2
    entries = document.get("samples")
    root = document.get("root_path") or ""
    if not isinstance(entries, list) or not isinstance(root, str):
        raise UserError(
            f'{manifest}:1: expected one JSON object on each line, or {{"root_path": FOLDER, '
            '"samples": [...]}.'
        )
    lines = _object_line_numbers(text, depth)
    if len(lines) != len(entries) or len(set(lines)) != len(lines):
        lines = list(range(1, len(entries) + 1))  # the rows share lines, so they are counted
    for number, entry in zip(lines, entries, strict=True):
        try:
            yield _row(number, entry, reading, root)
        except RowError as error:
            yield reading.bad_row(number, str(error))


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
        if match[0] in "[{":
            depth += 1
            yield depth, match.start()
        elif match[0] in "]}":
            depth -= 1


def _object_line_numbers(text: str, wanted_depth: int) -> list[int]:
    lines = []
    line = 1
    counted = 0
    for depth, position in _openings(text):
        if depth == wanted_depth:
            line += text.count("\n", counted, position)
            counted = position
            lines.append(line)
    return lines


def _row(number: int, entry: Any, reading: Reading, root: str = "") -> Clip:
    if not isinstance(entry, dict):
        raise RowError("this is not a JSON object")
    if is_packed(entry):
        return make_packed_clip(number, entry, reading)
    names = tuple(entry)
    columns = recognise_columns(names, reading.needs_text)
    if not columns:
        keys = 'keys "audio_filepath" and "text"' if reading.needs_text else 'key "audio_filepath"'
        raise RowError(f"it needs the {keys}")
    reading.account_for(names, columns, number)
    return make_clip(number, entry, columns, reading, root)
