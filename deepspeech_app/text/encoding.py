"""Opening text files in whichever encoding people saved them."""

import codecs
import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO, TextIO

from deepspeech_app.errors import UserError

log = logging.getLogger(__name__)

_MARKS = [
    (codecs.BOM_UTF32_LE, "utf-32"),  # before UTF-16, whose mark it begins with
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
]
_BLOCK = 1 << 20
_UTF8_LETTER = re.compile(rb"[\xc2-\xdf][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}")
# Western languages seldom have four accented letters in a row, and never these signs in a word.
_NOT_WESTERN = re.compile(
    rb"[\xc0-\xff]{4}|[\x81\x8d\x8f\x90\x9d]|[a-z][\xa3\xa5\xb3\xb9\xbc\xbe\xbf][a-z]"
)
_ADVICE = "Save it as UTF-8"


@contextmanager
def open_text(path: str | os.PathLike[str], what: str) -> Iterator[TextIO]:
    """Any line ending reads as a newline. `what` names the kind of file in messages."""
    try:
        with open(path, "rb") as raw:
            encoding = _detect(raw, os.fspath(path))
        with open(path, encoding=encoding) as file:
            yield file
    except OSError as error:
        raise UserError(f"Cannot read the {what} {path}: {error.strerror}.") from error
    except UnicodeError as error:
        raise UserError(f"{path} is not valid {encoding} text. {_ADVICE}.") from error


def _detect(file: BinaryIO, name: str) -> str:
    head = file.read(4096)
    if head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")):
        raise UserError(f"{name} is a workbook or an archive, not text. {_ADVICE} text or CSV.")
    for mark, encoding in _MARKS:
        if head.startswith(mark):
            return encoding
    if head.count(0) > len(head) // 5:  # UTF-16 with no mark: every other byte of ASCII is zero
        return "utf-16-le" if head[1::2].count(0) > head[::2].count(0) else "utf-16-be"
    line = _first_line_not_utf8(file)
    if line is None:
        return "utf-8-sig"
    file.seek(0)
    while block := file.read(_BLOCK):
        if _NOT_WESTERN.search(block) or _UTF8_LETTER.search(block):
            raise UserError(
                f"{name}:{line}: this is not UTF-8, and its encoding cannot be told. {_ADVICE}."
            )
    log.warning("%s:%d is not UTF-8, so the file is read as Windows-1252 (Western).", name, line)
    return "cp1252"


def _first_line_not_utf8(file: BinaryIO) -> int | None:
    decoder, lines = codecs.getincrementaldecoder("utf-8")(), 1
    file.seek(0)
    try:
        while block := file.read(_BLOCK):
            decoder.decode(block)
            lines += block.count(b"\n")
        decoder.decode(b"", final=True)
    except UnicodeDecodeError as error:
        return lines + error.object.count(b"\n", 0, error.start)
    return None
