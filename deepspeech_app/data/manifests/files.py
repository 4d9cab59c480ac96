"""Reading a manifest in any format."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from itertools import count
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


def _read_text(raw: IO[bytes], reading: Reading) -> Iterator[Clip]:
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


def read_json_lines(lines: Iterable[tuple[int, str]], reading: Reading) -> Iterator[Clip]:
    for number, line in lines:
        if not line.strip():
            continue
        try:
            yield _row(number, _parse(line), reading)
        except json.JSONDecodeError as error:
            yield reading.bad_row(number, f"this is not valid JSON (column {error.colno})")
        except ValueError as error:
            yield reading.bad_row(number, str(error))


def read_json_document(text: str, reading: Reading) -> Iterator[Clip]:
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


def _row(number: int, entry: Any, reading: Reading, root: str = "") -> Clip:
    if not isinstance(entry, dict):
        raise RowError("this is not a JSON object")
    if is_packed(entry):
        return make_packed_clip(number, entry, reading)
    columns = recognise_columns(names := tuple(entry), reading.needs_text)
    if not columns:
        keys = 'keys "audio_filepath" and "text"' if reading.needs_text else 'key "audio_filepath"'
        raise RowError(f"it needs the {keys}")
    reading.account_for(names, columns, number)
    return make_clip(number, entry, columns, reading, root)
