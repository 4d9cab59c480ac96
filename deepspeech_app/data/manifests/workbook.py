"""Excel and OpenDocument workbooks as manifests."""

import json
import subprocess
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

from deepspeech_app.clip import Clip
from deepspeech_app.data.manifests.row import Reading
from deepspeech_app.data.manifests.table import Cells, find_grid_layout, read_grid
from deepspeech_app.errors import UserError

SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
MAX_BYTES = 50_000_000
MAX_MEMORY = 1_000_000_000
MAX_SECONDS = 60


def read_workbook(file: IO[bytes], sheet: str, reading: Reading) -> Iterator[Clip]:
    """The clips of the named sheet, or else of the only one that lists recordings."""
    path = reading.manifest
    sheets = _load(file, path)
    if sheet and sheet not in sheets:
        raise UserError(f"{path}: there is no such sheet. It has {_listed(sheets)}.")
    filled = [name for name, rows in sheets.items() if any(map(any, rows))]
    tables = [sheet] if sheet else [n for n in filled if find_grid_layout(sheets[n], reading)]
    if len(tables) > 1:
        raise UserError(
            f"{path}: the sheets {_listed(tables)} all list recordings. "
            f"Name one, as in {path}#{tables[0]}."
        )
    if not filled and not sheet:
        return
    chosen = (tables or filled)[0]  # if none is a table, reading the first says what it lacks
    others = [name for name in filled if name != chosen]
    if others and not sheet:
        reading.warn(f"{path}: only the sheet {chosen!r} is read, and not {_listed(others)}.")
    yield from read_grid(sheets[chosen], reading)


def _listed(names: Iterable[str]) -> str:
    return ", ".join(map(repr, names))


def _load(file: IO[bytes], path: str) -> dict[str, list[Cells]]:
    advice = "Save the sheet as CSV, which has no such limit."
    data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise UserError(f"{path} is over a workbook's limit of {MAX_BYTES // 10**6} MB. {advice}")
    program = Path(__file__).with_name("workbook_cells.py")
    command = [sys.executable, "-P", str(program), str(MAX_MEMORY)]
    try:
        done = subprocess.run(command, input=data, capture_output=True, timeout=MAX_SECONDS)
    except subprocess.TimeoutExpired:
        raise UserError(f"{path} takes over {MAX_SECONDS} s to read. {advice}") from None
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip()
        if "memory" in said.lower() or "Cell limit" in said:
            raise UserError(f"{path} needs over {MAX_MEMORY // 10**9} GB to read. {advice}")
        reason = said.rpartition("\n")[2].rpartition("Error: ")[2][:200]
        raise UserError(f"{path} is a damaged or locked workbook, or an archive ({reason}).")
    return dict(json.loads(done.stdout))
