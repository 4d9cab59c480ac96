"""Text in a spreadsheet's cell, which would be run if it began like a formula."""

import re
from typing import Any

# Text that has apostrophes before such a sign gets one more, so that escaping can be undone.
_LIKE_A_FORMULA = re.compile(r"\s*'*\s*[=+\-@]")


def escape_cell(value: Any) -> Any:
    """Put an apostrophe before text that begins like a formula."""
    is_formula = isinstance(value, str) and _LIKE_A_FORMULA.match(value)
    return f"'{value}" if is_formula else value


def unescape_cell(cell: str) -> str:
    """The inverse of `escape_cell`."""
    is_escaped = cell.startswith("'") and _LIKE_A_FORMULA.match(cell, 1)
    return cell[1:] if is_escaped else cell
