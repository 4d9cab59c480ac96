"""JSON Lines, the predecessor's V3 document, and a plain JSON list of rows."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from deepspeech_app.data.manifests.row import Row, RowError, make_row, recognise_columns
from deepspeech_app.errors import UserError

MOST_NESTING = 100

_STRING_OR_BRACKET = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"|[\[\]{}]')


def read_json_lines(lines: Iterable[tuple[int, str]], manifest: str) -> Iterator[Row]:
    for number, line in lines:
        if not line.strip():
            continue
        try:
            yield _row(number, _parse(line), manifest)
        except json.JSONDecodeError as error:
            yield Row(number, problem=f"this is not valid JSON (column {error.colno})")
        except ValueError as error:
            yield Row(number, problem=str(error))


def read_json_document(text: str, manifest: str) -> Iterator[Row]:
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
    lines = _lines_of_objects(text, depth)
    is_located = len(lines) == len(entries) and len(set(lines)) == len(lines)
    for index, entry in enumerate(entries):
        number = lines[index] if is_located else index + 1  # on one line, samples are counted
        try:
            yield _row(number, entry, manifest, root)
        except RowError as error:
            yield Row(number, problem=str(error))


def _parse(text: str) -> Any:
    if text.count("[") + text.count("{") > MOST_NESTING:
        for depth, _ in _openings(text):
            if depth > MOST_NESTING:
                raise RowError(f"it is nested more than {MOST_NESTING} deep")
    return json.loads(text)


def _openings(text: str) -> Iterator[tuple[int, int]]:
    """The depth and the position of each opening bracket."""
    depth = 0
    for match in _STRING_OR_BRACKET.finditer(text):
        depth += (match[0] in "[{") - (match[0] in "]}")
        if match[0] in "[{":
            yield depth, match.start()


def _lines_of_objects(text: str, wanted_depth: int) -> list[int]:
    lines, line, counted = [], 1, 0
    for depth, position in _openings(text):
        if depth == wanted_depth:
            line, counted = line + text.count("\n", counted, position), position
            lines.append(line)
    return lines


def _row(number: int, entry: Any, manifest: str, root: str = "") -> Row:
    if not isinstance(entry, dict):
        raise RowError("this is not a JSON object")
    columns = recognise_columns(tuple(entry))
    if not columns:
        raise RowError('it needs the keys "audio_filepath" and "text"')
    return make_row(number, entry, columns, manifest, root)
