"""Reading a manifest of any form, and writing ours: JSON Lines with NeMo's keys."""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import count
from pathlib import Path
from typing import Any, TextIO

from deepspeech_app.data.manifests.json_forms import read_json_document, read_json_lines
from deepspeech_app.data.manifests.row import MOST_CHARACTERS, Row
from deepspeech_app.data.manifests.table import read_table
from deepspeech_app.errors import UserError
from deepspeech_app.files import write_text
from deepspeech_app.text.encoding import open_text

MOST_DOCUMENT_CHARACTERS = 1 << 30

_OPENS_DOCUMENT = re.compile(r'\s*(\[\s*[\[{\]]|\{\s*"(root_path|samples)"|\{[ \t]*\n)')
_OPENS_ROW = re.compile(r'^[ \t]*\{\s*"\w+"\s*:', re.MULTILINE)


def read_manifest(path: str) -> Iterator[Row]:
    """Every row. One that cannot be understood comes with its `problem`."""
    if Path(path).is_dir():
        raise UserError(
            f"{path} is a folder. Name the manifest or table in it, "
            "or make manifests with `prepare corpus=folder`."
        )
    with open_text(path, "manifest") as file:
        head = file.read(1 << 16)
        file.seek(0)
        if not head.strip() and len(head) < 1 << 16:
            return
        if _OPENS_DOCUMENT.match(head):
            text = file.read(MOST_DOCUMENT_CHARACTERS + 1)
            if len(text) > MOST_DOCUMENT_CHARACTERS:
                raise UserError(f"{path}:1: one JSON document may hold 1 GB. Use JSON Lines.")
            yield from read_json_document(text, path)
        elif head.lstrip().startswith("{") or _OPENS_ROW.search(head):
            yield from read_json_lines(_numbered_lines(file, path), path)
        elif lines := [line for _, line in _numbered_lines(file, path)]:
            yield from read_table(lines, path) if any(map(str.strip, lines)) else []


def _numbered_lines(file: TextIO, path: str) -> Iterator[tuple[int, str]]:
    for number in count(1):
        line = file.readline(MOST_CHARACTERS + 2)
        if not line:
            return
        if len(line) > MOST_CHARACTERS + 1:
            raise UserError(f"{path}:{number}: the line is over {MOST_CHARACTERS:,} characters.")
        yield number, line.removeprefix("\ufeff")  # files that were joined keep their marks


def write_manifest(path: Path, entries: Iterable[dict[str, Any]]) -> None:
    write_text(path, "".join(json.dumps(entry, ensure_ascii=False) + "\n" for entry in entries))
