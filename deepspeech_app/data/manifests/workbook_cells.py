"""Prints a workbook's cells as JSON. It is run as a program, with the file on standard input.

A file of a few kB can describe billions of cells, and the library ends its process when memory runs
out. So it gets a process of its own, with a limit.
"""

import datetime
import io
import json
import sys

from python_calamine import CalamineWorkbook


def _text(cell: object) -> str | None:
    """None for a date, which is what a spreadsheet makes of text such as 3-4."""
    if isinstance(cell, datetime.time):
        return cell.isoformat()
    if isinstance(cell, datetime.timedelta):
        return str(cell.total_seconds())
    if isinstance(cell, datetime.date):
        return None
    if isinstance(cell, bool):
        return str(cell).upper()
    return f"{cell:.15g}" if isinstance(cell, float) else str(cell).strip()


def main() -> None:
    """Print each sheet's rows. The only argument is the limit on memory, in bytes."""
    if sys.platform == "linux":
        import resource

        resource.setrlimit(resource.RLIMIT_DATA, (int(sys.argv[1]),) * 2)
    book = CalamineWorkbook.from_filelike(io.BytesIO(sys.stdin.buffer.read()))
    sheets = {}
    for name in book.sheet_names:
        rows = book.get_sheet_by_name(name).to_python(skip_empty_area=False)
        sheets[name] = [[_text(cell) for cell in row] for row in rows]
    sys.stdout.write(json.dumps(sheets))


if __name__ == "__main__":
    main()
