"""Opening text files in UTF-8, UTF-16, UTF-32 or a code page."""

import codecs
import io
import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, TextIO

from bs4 import UnicodeDammit

from deepspeech_app.errors import UnreadableFileError, UserError, warn_first_few
from deepspeech_app.storage.files import open_file

log = logging.getLogger(__name__)
logging.getLogger("bs4.dammit").setLevel(logging.ERROR)  # our own message names the file

_ADVICE = "Save it as UTF-8, or name its code page with the encoding key, as in encoding=cp1254"
_ARCHIVES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")
_UNMARKED = (
    "%s is not plain text: it has zero or control bytes, like UTF-16 without a byte-order mark. "
    "Save it as UTF-8, or add encoding=utf-16-le (or utf-16-be)."
)
_CONTROL_BYTE = re.compile(rb"[\x00-\x08\x0e-\x19]")

_code_page = "windows-1252"  # or the command's `encoding` key


def use_code_page(name: str | None) -> None:
    """Read every file that is not Unicode in this encoding, in place of Windows-1252."""
    global _code_page
    _code_page = codecs.lookup(name).name if name else "windows-1252"


def encodings() -> list[str]:
    """The encodings that are tried in turn, on bytes without a byte-order mark."""
    return ["utf-8", _code_page]


@contextmanager
def open_bytes(path: str | os.PathLike[str], what: str) -> Iterator[IO[bytes]]:
    """Open a user's file, on disk or in a bucket. `what` names its kind in messages."""
    try:
        with open_file(os.fspath(path)) as raw:
            yield raw
    except OSError as error:
        reason = error.strerror or "No such file"
        first, comma, _ = os.fspath(path).partition(",")
        if comma and os.path.isfile(first):
            reason += ". A key that takes several files needs brackets, as in [a,b]"
        raise UnreadableFileError(f"Cannot read the {what} {path}: {reason}.") from error


@contextmanager
def open_text(path: str | os.PathLike[str], what: str) -> Iterator[TextIO]:
    """Open a user's text file in whichever encoding it has."""
    with open_bytes(path, what) as raw, as_text(raw, path) as file:
        yield file


@contextmanager
def as_text(raw: IO[bytes], path: object, own_prefix: bytes | None = None) -> Iterator[TextIO]:
    """Read an open file as text, in which every line ending is a newline.

    A file that starts with `own_prefix` is one that we wrote as UTF-8, and is not read whole first.
    """
    is_own = own_prefix and raw.read(len(own_prefix)) == own_prefix
    raw.seek(0)
    encoding = "utf-8" if is_own else _encoding(raw.read(), path)
    raw.seek(0)
    try:
        with io.TextIOWrapper(raw, encoding) as file:
            if file.read(1) != "\ufeff":
                file.seek(0)
            yield file
    except UnicodeError as error:
        raise UserError(f"{path} is not the text that its first bytes announce.") from error


def _encoding(data: bytes, path: object) -> str:
    if data.startswith(_ARCHIVES):
        raise UserError(f"{path} is a workbook or an archive. Save it as UTF-8 text or CSV.")
    # Such bytes are valid UTF-8, so UTF-16 that the user has named must be tried first.
    starts_badly = _CONTROL_BYTE.search(data[:2])
    has_controls = starts_badly or b"\0" in data
    tried = encodings()
    if has_controls and _code_page.startswith(("utf-16", "utf-32")):
        tried = [_code_page]
    # The library looks for a byte-order mark only in four bytes or more.
    decoded = UnicodeDammit(data.ljust(4), user_encodings=tried)
    text = decoded.unicode_markup or ""
    encoding = decoded.original_encoding or ""
    marked = decoded.detector.sniffed_encoding
    has_failed = decoded.contains_replacement_characters or encoding not in (marked, *tried)
    if has_controls and not marked and "utf-8" in tried:
        if starts_badly or has_failed:
            raise UserError(_UNMARKED % (path,))
        warn_first_few(log, _UNMARKED, path)  # it may be only a stray byte in one row
    if text and has_failed:
        raise UserError(f"{path} is not UTF-8, UTF-16 or {_code_page} text. {_ADVICE}.")
    if encoding == "windows-1252":
        lines = enumerate(text.splitlines(), 1)
        number, line = next(((n, x) for n, x in lines if not x.isascii()), (1, ""))
        template = "%s:%d is read as Windows-1252: %.200r. Is that wrong? %s."
        warn_first_few(log, template, path, number, line, _ADVICE)
    return encoding
