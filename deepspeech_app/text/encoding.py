"""Opening text files in UTF-8, UTF-16, UTF-32 or Windows-1252."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from bs4 import UnicodeDammit

from deepspeech_app.errors import UserError

log = logging.getLogger(__name__)
logging.getLogger("bs4.dammit").setLevel(logging.ERROR)  # our own message names the file

ENCODINGS = ["utf-8", "windows-1252"]  # a byte-order mark takes priority over these


@contextmanager
def open_text(path: str | os.PathLike[str], what: str) -> Iterator[TextIO]:
    """Every line ending reads as a newline. `what` names the kind of file in messages."""
    try:
        with open(path, encoding=_encoding(Path(path).read_bytes(), path)) as file:
            if file.read(1) != "\ufeff":
                file.seek(0)
            yield file
    except OSError as error:
        raise UserError(f"Cannot read the {what} {path}: {error.strerror}.") from error
    except UnicodeError as error:
        raise UserError(f"{path} is not the text that its byte-order mark announces.") from error


def _encoding(data: bytes, path: object) -> str:
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")):
        raise UserError(f"{path} is a workbook or an archive. Save it as UTF-8 text or CSV.")
    # The library takes UTF-16 without a byte-order mark for UTF-8, and format version 1 read it.
    head = data[:4096]
    utf16 = "utf-16le" if head[1::2].count(0) > head[::2].count(0) else "utf-16be"
    is_bare_mark = data in (b"\xff\xfe", b"\xfe\xff")  # it ignores a mark with no text after it
    encodings = [utf16] if head.count(0) > len(head) // 5 else ["utf-16"] * is_bare_mark + ENCODINGS
    decoded = UnicodeDammit(data, user_encodings=encodings)
    text, encoding = decoded.unicode_markup or "", decoded.original_encoding or ""
    is_supported = encoding.startswith(("utf-", "windows-1252"))
    if text and (decoded.contains_replacement_characters or not is_supported):
        raise UserError(f"{path} is not UTF-8, UTF-16 or Windows-1252 text. Save it as UTF-8.")
    if encoding == "windows-1252":
        lines = enumerate(text.splitlines(), 1)
        number, line = next(((n, x) for n, x in lines if not x.isascii()), (1, ""))
        advice = "If that is wrong, save the file as UTF-8"
        log.warning("%s:%d is read as Windows-1252: %.200r. %s.", path, number, line, advice)
    return encoding
