"""Tables with an audio column and a text column, including deepspeech.pytorch's V2 manifest."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from deepspeech_app.audio.source import SUFFIXES
from deepspeech_app.clip import Clip
from deepspeech_app.data.manifests.columns import (
    Columns,
    RowError,
    column_meaning,
    recognise_columns,
)
from deepspeech_app.data.manifests.locating import locate
from deepspeech_app.data.manifests.row import MAX_CHARACTERS, Reading, make_clip
from deepspeech_app.errors import UserError
from deepspeech_app.storage.store import is_remote
from deepspeech_app.text.spreadsheet import unescape_cell

_DELIMITERS = "\t;|,"
_TITLE_LINES = 50  # searched for the header
_CELL_LINES = 50  # that one quoted cell may span
_AUDIO = rf"(?:{'|'.join(map(re.escape, SUFFIXES))})"
_AUDIO_CELL = re.compile(rf".+{_AUDIO}", re.IGNORECASE)
_HAS_AUDIO_CELL = re.compile(rf"{_AUDIO}\"?\s*(?:[{_DELIMITERS}]|$)", re.IGNORECASE)
_LIKE_A_PATH = re.compile(r"[/\\]|\.\w{1,5}$|^(?=\S*\d)\S*$")
_ENDS_AUDIO = re.compile(rf"{_AUDIO}\s*,", re.IGNORECASE)
_OUR_COLUMNS = {"hypothesis", "wer", "cer", "confidence", "checked"}

csv.field_size_limit(max(csv.field_size_limit(), MAX_CHARACTERS))


@dataclass(frozen=True)
class _Layout:
    delimiter: str
    names: list[str]
    columns: Columns
    first_row: int  # index of its line
    has_header: bool = True

    @cached_property
    def width(self) -> int:
        """The number of columns, up to the last that has a name."""
        return max(place for place, name in enumerate(self.names, 1) if name)

    @cached_property
    def is_escaped(self) -> bool:
        """Whether we wrote it, with an apostrophe before each cell that is like a formula."""
        return not _OUR_COLUMNS.isdisjoint(self.names)


Cells = Sequence[str | None]  # None is a date in a workbook


def read_table(lines: list[str], reading: Reading) -> Iterator[Clip]:
    """The clips of a table in a text file."""
    layout = _find_layout(lines, reading, _DELIMITERS)
    if not layout:
        raise _no_layout(reading, next(n for n, line in enumerate(lines, 1) if line.strip()))
    above = [_any_cells(line, layout.delimiter) for line in lines[: layout.first_row]]
    yield from _read_top(above, layout, reading)
    yield from _with_times_checked(_read_lines(lines, layout, reading), layout)


def _read_lines(lines: list[str], layout: _Layout, reading: Reading) -> Iterator[Clip]:
    index = layout.first_row
    while index < len(lines):
        number = index + 1
        cells, index = _take_cells(lines, index, layout)
        if index > number:
            reading.warn(
                f"{reading.manifest}:{number}: a quote makes lines {number} to {index} one row."
            )
        if cells is None:
            yield reading.bad_row(number, "its quotes do not pair up")
        else:
            yield from _rows(number, cells, layout, reading)


def read_grid(rows: list[Cells], reading: Reading) -> Iterator[Clip]:
    """The clips of a workbook's sheet."""
    layout = find_grid_layout(rows, reading)
    if not layout:
        raise _no_layout(reading, 1)
    yield from _read_top(rows[: layout.first_row], layout, reading)
    numbered = enumerate(rows[layout.first_row :], layout.first_row + 1)
    found = (row for number, cells in numbered for row in _rows(number, cells, layout, reading))
    yield from _with_times_checked(found, layout)


def _with_times_checked(rows: Iterable[Clip], layout: _Layout) -> Iterator[Clip]:
    """An empty time stands for an edge of the file, unless other rows show that it was missed."""
    if "offset" not in layout.columns:
        yield from rows
        return
    rows = list(rows)
    last_starts: dict[tuple[str, int | None], float] = {}
    for row in rows:
        if row.offset is not None:
            track = row.path, row.channel
            last_starts[track] = max(row.offset, last_starts.get(track, 0))
    has_ends = "end" in layout.columns or "duration" in layout.columns
    for row in rows:
        last_start = last_starts.get((row.path, row.channel))
        if last_start is not None and row.offset is None:
            problem = f"it has no start, though other rows cut {row.path} into parts"
            yield row._replace(problem=problem)
        elif has_ends and row.duration is None and (row.offset or 0) < (last_start or 0):
            problem = f"it has no end, though a later part of {row.path} is listed"
            yield row._replace(problem=problem)
        else:
            yield row


def find_grid_layout(rows: list[Cells], reading: Reading) -> _Layout | None:
    """A sheet's layout, if it is a table of recordings."""
    top = rows[: 4 * _TITLE_LINES]
    lines = ["\t".join(" ".join((cell or "").split()) for cell in row) for row in top]
    return _find_layout(lines, reading, "\t")


def _read_top(above: Sequence[Cells], layout: _Layout, reading: Reading) -> Iterator[Clip]:
    """Account for the header, and for the lines above the first row that was recognised."""
    manifest = reading.manifest
    if layout.has_header:
        above = above[:-1]
    for number, cells in enumerate(above, 1):
        text = " ".join(filter(None, cells))
        if not layout.has_header and _is_like_a_row(cells, layout, manifest):
            yield from _rows(number, cells, layout, reading)
        elif text and not text.startswith("sep="):  # that line is Excel's
            reading.warn(
                f"{manifest}:{number}: {text[:80]!r} is taken for a title, and is not used."
            )
    reading.account_for(tuple(layout.names), layout.columns, layout.first_row)


def _is_like_a_row(cells: Cells, layout: _Layout, manifest: str) -> bool:
    """Whether this is a row whose audio has a mistyped or unknown suffix, and so no title."""
    path = dict(zip(layout.names, cells, strict=False)).get("audio")
    if not path or len(list(filter(None, cells))) < 2:
        return False
    return bool(_LIKE_A_PATH.search(path) or (not is_remote(manifest) and locate(path, manifest)))


def _rows(number: int, cells: Cells, layout: _Layout, reading: Reading) -> Iterator[Clip]:
    """No row for an empty line, or for a repeated header in concatenated tables."""
    if all(cell == "" for cell in cells) or list(cells[: len(layout.names)]) == layout.names:
        return
    for place, (name, cell) in enumerate(zip(layout.names, cells, strict=False), 1):
        if cell and not name:
            reading.unused[f"column {place}"] = None
    try:
        yield make_clip(number, _cells_by_name(cells, layout), layout.columns, reading)
    except RowError as error:
        yield reading.bad_row(number, str(error))


def _no_layout(reading: Reading, line: int) -> UserError:
    where = f"{reading.manifest}:{line}"
    if not reading.needs_text:
        return UserError(f'{where}: cannot tell which column holds the audio. Name it "audio".')
    return UserError(
        f"{where}: cannot tell which columns hold the audio and the "
        'text. Give the table a header that names them "audio" and "text".'
    )


def _find_layout(lines: list[str], reading: Reading, delimiters: str) -> _Layout | None:
    """The layout by the first header, or by a row of audio that comes before any."""
    first_lines = islice(((n, line) for n, line in enumerate(lines) if line.strip()), _TITLE_LINES)
    has_other_header = False  # a header that lacks the audio or the text column
    for index, line in first_lines:
        for delimiter in delimiters:
            cells = _any_cells(line, delimiter)
            try:
                if columns := recognise_columns(tuple(cells), reading.needs_text):
                    return _Layout(delimiter, cells, columns, index + 1)
            except RowError as error:
                raise UserError(f"{reading.manifest}:{index + 1}: {error}. Rename one.") from None
        if _HAS_AUDIO_CELL.search(line):
            layout = None if has_other_header else _headerless_layout(lines, index, delimiters)
            if layout is None and not reading.needs_text and _is_one_file(line):
                return _Layout("\t", ["audio"], recognise_columns(("audio",), False), index, False)
            return layout
        cells = re.split(f"[{delimiters}]", line)
        if len(cells) > 1 and any(map(column_meaning, cells)):
            has_other_header = True
    return None


def _is_one_file(line: str) -> bool:
    cells = _cells(line, "\t") or [""]
    return bool(_AUDIO_CELL.fullmatch(cells[0])) and not any(cells[1:])


def _headerless_layout(lines: list[str], index: int, delimiters: str) -> _Layout | None:
    """Without a header, only a table of two columns is unambiguous."""
    line = lines[index]
    for delimiter in delimiters:
        cells = _any_cells(line, delimiter)
        if delimiter == "," and len(cells) > 2:
            cells = _v2_cells(line) or cells
        while len(cells) > 2 and not cells[-1]:
            cells.pop()
        others = [cell for cell in cells if not _AUDIO_CELL.fullmatch(cell)]
        if len(cells) != 2 or len(others) != 1:
            continue
        [other] = others
        if re.fullmatch(r"\d+[.,]\d+", other):
            return None  # a duration
        sample = [each for each in lines[index : index + _TITLE_LINES] if each.strip()]
        other_name = "transcript_path" if _names_text_files(other, sample) else "text"
        names = [other_name if cell == other else "audio" for cell in cells]
        return _Layout(delimiter, names, recognise_columns(tuple(names)), index, has_header=False)
    return None


def _names_text_files(first_cell: str, lines: list[str]) -> bool:
    """Whether a column holds the names of files, and not sentences such as "open notes.txt"."""
    if len(lines) == 1 and " " in first_cell and not re.search(r"[/\\,]", first_cell):
        return False
    with_files = [line for line in lines if ".txt" in line.lower()]
    return first_cell.lower().endswith(".txt") and len(with_files) > len(lines) / 2


def _v2_cells(line: str) -> list[str] | None:
    """The predecessor wrote its two paths without quotes, whatever commas they held."""
    match = _ENDS_AUDIO.search(line)
    if not match or '"' in line or not line.strip().lower().endswith(".txt"):
        return None
    return [line[: match.end() - 1].strip(), line[match.end() :].strip()]


def _cells(text: str, delimiter: str) -> list[str] | None:
    """None if the quotes do not follow the rules of CSV."""
    try:
        [cells] = csv.reader([text], delimiter=delimiter, skipinitialspace=True, strict=True)
    except csv.Error:
        return None
    return [cell.strip() for cell in cells]


def _any_cells(line: str, delimiter: str) -> list[str]:
    return _cells(line, delimiter) or _plain_cells(line, delimiter)


def _plain_cells(line: str, delimiter: str) -> list[str]:
    return [cell.strip() for cell in line.split(delimiter)]


def _take_cells(lines: list[str], index: int, layout: _Layout) -> tuple[list[str] | None, int]:
    """A row's cells, or None if its quotes do not pair up, and the index of the line after it."""
    line = lines[index]
    width = len(layout.names)
    cells = _cells(line, layout.delimiter)
    if cells is not None:
        if len(cells) > width and layout.names == ["audio", "transcript_path"]:
            cells = _v2_cells(line) or cells
        return cells, index + 1
    # A quoted cell may continue on the next lines, unless those are rows themselves.
    has_audio_cell = bool(_HAS_AUDIO_CELL.search(line))
    plain = _plain_cells(line, layout.delimiter)
    place = layout.names.index(layout.columns["audio"][0])
    is_whole = len(plain) == width and '"' not in "".join(plain[: place + 1])
    for end in range(index + 1, min(index + _CELL_LINES, len(lines))):
        if has_audio_cell and _HAS_AUDIO_CELL.search(lines[end]):
            break
        # Common Voice has no quoting, and some of its releases name clips without a suffix.
        if is_whole and not has_audio_cell and lines[end].count(layout.delimiter) == width - 1:
            break
        cells = _cells("".join(lines[index : end + 1]), layout.delimiter)
        if cells is not None and len(cells) == width:
            return cells, end + 1
    # Many tables are written with no quoting at all, and their quotes belong to the text.
    return (plain if len(plain) == width else None), index + 1


def _cells_by_name(cells: Cells, layout: _Layout) -> dict[str, str | None]:
    if any(cells[layout.width :]):
        raise RowError(
            f"it has {len(cells)} cells, not {layout.width}; "
            f"a cell that holds {layout.delimiter!r} needs quotes around it"
        )
    entry = dict(zip(layout.names, cells, strict=False))
    if layout.is_escaped:
        entry = {unescape_cell(name): cell and unescape_cell(cell) for name, cell in entry.items()}
    for name, _ in layout.columns.values():
        if entry.get(name, "") is None:
            raise RowError(f'the spreadsheet has made a date of "{name}"; format that cell as text')
    return entry
