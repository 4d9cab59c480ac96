"""Opening text files in UTF-8, UTF-16, UTF-32 or Windows-1252."""

import io
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

from bs4 import UnicodeDammit

from deepspeech_app.errors import UnreadableFileError, UserError, warn_first_few
from deepspeech_app.storage.files import open_file

log = logging.getLogger(__name__)
logging.getLogger("bs4.dammit").setLevel(logging.ERROR)  # our own message names the file

ENCODINGS = ["utf-8", "windows-1252"]  # a byte-order mark takes priority over these


@contextmanager
def open_text(
    path: str | os.PathLike[str], what: str, own_prefix: bytes | None = None
) -> Iterator[TextIO]:
    """Every line ending reads as a newline. `what` names the kind of file in messages.

    A file that starts with `own_prefix` is one that we wrote as UTF-8, and is not read whole first.
    """
    try:
        with open_file(os.fspath(path)) as raw:
            is_own = own_prefix and raw.read(len(own_prefix)) == own_prefix
            raw.seek(0)
            encoding = "utf-8" if is_own else _encoding(raw.read(), path)
            raw.seek(0)
            with io.TextIOWrapper(raw, encoding) as file:
                if file.read(1) != "\ufeff":
                    file.seek(0)
                yield file
    except OSError as error:
        reason = error.strerror or "No such file"
        raise UnreadableFileError(f"Cannot read the {what} {path}: {reason}.") from error
    except UnicodeError as error:
        raise UserError(f"{path} is not the text that its first bytes announce.") from error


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
        warn_first_few(
            log, "%s:%d is read as Windows-1252: %.200r. %s.", path, number, line, advice
        )
    return encoding
