"""Tables with an audio column and a text column, including deepspeech.pytorch's V2 manifest."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass

from deepspeech_app.audio.source import SUFFIXES
from deepspeech_app.data.manifests import row
from deepspeech_app.data.manifests.row import MAX_CHARACTERS, Columns, Row, RowError
from deepspeech_app.errors import UserError

_DELIMITERS = "\t;|,"
_TITLE_LINES = 50  # searched for the header
_CELL_LINES = 50  # that one quoted cell may span
_AUDIO = rf"(?:{'|'.join(map(re.escape, SUFFIXES))})"
_AUDIO_CELL = re.compile(rf".+{_AUDIO}", re.IGNORECASE)
_HAS_AUDIO_CELL = re.compile(rf"{_AUDIO}\"?\s*(?:[{_DELIMITERS}]|$)", re.IGNORECASE)
_ENDS_AUDIO = re.compile(rf"{_AUDIO}\s*,", re.IGNORECASE)

csv.field_size_limit(max(csv.field_size_limit(), MAX_CHARACTERS))


@dataclass(frozen=True)
class _Layout:
    delimiter: str
    names: list[str]
    columns: Columns
    first_row: int  # index of its line


def read_table(lines: list[str], manifest: str) -> Iterator[Row]:
    layout = _find_layout(lines, manifest)
    index = layout.first_row
    while index < len(lines):
        number = index + 1
        try:
            cells, used = _take_cells(lines, index, layout)
        except RowError as error:
            index += 1
            yield Row(number, problem=str(error))
            continue
        index += used
        if not any(cells) or cells[: len(layout.names)] == layout.names:
            continue  # an empty row, or a repeated header in concatenated tables
        try:
            yield row.make_row(number, _cells_by_name(cells, layout), layout.columns, manifest)
        except RowError as error:
            yield Row(number, problem=str(error))


def _find_layout(lines: list[str], manifest: str) -> _Layout:
    first_lines = [(index, line) for index, line in enumerate(lines) if line.strip()]
    has_other_header = False  # a header that lacks the audio or the text column
    for index, line in first_lines[:_TITLE_LINES]:
        for delimiter in _DELIMITERS:
            cells = _cells(line, delimiter) or _plain_cells(line, delimiter)
            try:
                if columns := row.recognise_columns(tuple(cells)):
                    return _Layout(delimiter, cells, columns, index + 1)
            except RowError as error:
                raise UserError(f"{manifest}:{index + 1}: {error}. Rename one.") from None
        if _HAS_AUDIO_CELL.search(line):
            if not has_other_header and (layout := _headerless_layout(line, index)):
                return layout
            break
        cells = re.split(f"[{_DELIMITERS}]", line)
        has_other_header |= len(cells) > 1 and any(map(row.column_field, cells))
    raise UserError(
        f"{manifest}:{first_lines[0][0] + 1}: cannot tell which columns hold the audio and the "
        'text. Give the table a header that names them "audio" and "text".'
    )


def _headerless_layout(line: str, index: int) -> _Layout | None:
    """Without a header, only a table of two columns is unambiguous."""
    for delimiter in _DELIMITERS:
        cells = _cells(line, delimiter) or _plain_cells(line, delimiter)
        cells = _v2_cells(line) or cells if delimiter == "," and len(cells) > 2 else cells
        while len(cells) > 2 and not cells[-1]:
            cells.pop()
        is_audio = [bool(_AUDIO_CELL.fullmatch(cell)) for cell in cells]
        if len(cells) == 2 and sum(is_audio) == 1:
            other = cells[is_audio.index(False)]
            if re.fullmatch(r"\d+[.,]\d+", other):
                return None  # a duration
            text = "transcript_path" if other.lower().endswith(".txt") else "text"
            names = ["audio" if audio else text for audio in is_audio]
            return _Layout(delimiter, names, row.recognise_columns(tuple(names)), index)
    return None


def _v2_cells(line: str) -> list[str] | None:
    """The predecessor wrote its two paths without quotes, whatever commas they held."""
    match = _ENDS_AUDIO.search(line)
    if not match or '"' in line or not line.strip().lower().endswith(".txt"):
        return None
    return [line[: match.end() - 1].strip(), line[match.end() :].strip()]


def _cells(text: str, delimiter: str) -> list[str] | None:
    """None if the quotes do not follow the rules of CSV."""
    try:
        cells = next(
            csv.reader([text], delimiter=delimiter, skipinitialspace=True, strict=True), []
        )
    except csv.Error:
        return None
    return [cell.strip() for cell in cells]


def _plain_cells(line: str, delimiter: str) -> list[str]:
    return [cell.strip() for cell in line.split(delimiter)]


def _take_cells(lines: list[str], index: int, layout: _Layout) -> tuple[list[str], int]:
    """A row's cells, and how many lines it covers."""
    line, width = lines[index], len(layout.names)
    if (cells := _cells(line, layout.delimiter)) is not None:
        is_v2 = len(cells) > width and layout.names == ["audio", "transcript_path"]
        return (is_v2 and _v2_cells(line)) or cells, 1
    # A quoted cell may continue on the next lines, unless those are rows themselves.
    has_audio_cell = bool(_HAS_AUDIO_CELL.search(line))
    for end in range(index + 1, min(index + _CELL_LINES, len(lines))):
        if has_audio_cell and _HAS_AUDIO_CELL.search(lines[end]):
            break
        cells = _cells("".join(lines[index : end + 1]), layout.delimiter)
        if cells is not None and len(cells) == width:
            return cells, end + 1 - index
    # Many tables are written with no quoting at all, and their quotes belong to the text.
    if len(cells := _plain_cells(line, layout.delimiter)) != width:
        raise RowError("its quotes do not pair up")
    return cells, 1


def _cells_by_name(cells: list[str], layout: _Layout) -> dict[str, str]:
    width = len(layout.names)
    while width and not layout.names[width - 1]:
        width -= 1
    if any(cells[width:]):
        raise RowError(
            f"it has {len(cells)} cells, not {width}; "
            f"a cell that holds {layout.delimiter!r} needs quotes around it"
        )
    return dict(zip(layout.names, cells, strict=False))
