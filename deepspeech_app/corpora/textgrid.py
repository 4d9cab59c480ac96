"""Praat's TextGrid files, in the long and the short text form.

Praat reads both as one series of numbers and quoted texts, and passes over all else. So does this,
as praatio drops the sign of a time, fails on an exponent, and takes some texts for structure.
"""

import math
import re
from pathlib import Path
from typing import NamedTuple, NoReturn

from deepspeech_app.corpora.recordings import Link, check_size
from deepspeech_app.corpora.tiers import DRAFTS_NOTE, Interval, Tier, segment
from deepspeech_app.errors import UserError
from deepspeech_app.text.encoding import open_text

_TOKEN = re.compile(
    # Scripts forget to double the quotes in a text. In the long form, the line's end closes it.
    r'(?<=text = )"(?P<loose>(?:[^"]|""|"(?!"|[ \t]*$|[ \t]+!))*)"'
    r'|"(?P<text>(?:[^"]|"")*)"'
    r"|(?P<number>[-+.\d][^\s\"!]*)"
    r"|(?P<absent><absent>)"
    r'|!.*|\[[^\[\]\n"]*\]|[^\s"=\[]+',  # comments, indices and labels
    re.MULTILINE,
)
_NOTE = re.compile(rf"^! {DRAFTS_NOTE}:(.*)", re.MULTILINE)


def load_textgrid(path: Path) -> tuple[list[Tier], list[Link]]:
    """A file's tiers. It has no links, since a TextGrid cannot name its recording."""
    check_size(path)
    with open_text(path, "TextGrid") as file:
        content = file.read()
    drafts = frozenset(" ".join(_NOTE.findall(content)).split())
    tiers = [
        Tier(name, [segment(*each) for each in found], drafts=drafts)
        for name, found in interval_tiers(path, content)
    ]
    return tiers, []


def interval_tiers(path: Path, content: str) -> list[tuple[str, list[Interval]]]:
    """Each interval tier's name and intervals. Point tiers have no stretches of speech."""
    values = _Values(path, content)
    tiers = []
    for _ in range(values.head().tiers):
        kind = values.text()
        if kind not in ("IntervalTier", "TextTier"):
            values.refuse("a tier should start here")
        name = values.text()
        values.skip_limits()
        entries = range(values.count())
        if kind == "IntervalTier":
            intervals = [(values.number(), values.number(), values.text()) for _ in entries]
            tiers.append((name, intervals))
        else:
            for _ in entries:
                values.number()
                values.text()
    values.finish()
    return tiers


class Head(NamedTuple):
    """What a file says before its first tier."""

    start: float
    end: float
    tiers: int
    size: slice  # where it has that number


def read_head(path: Path, content: str) -> Head:
    """The head of a file's text."""
    return _Values(path, content).head()


class _Values:
    """A file's numbers and texts, which are taken in turn."""

    def __init__(self, path: Path, content: str) -> None:
        self._path = path
        self._content = content
        self._tokens = (token for token in _TOKEN.finditer(content) if token.lastgroup)
        self._place = 0  # of the last token, for messages

    def head(self) -> Head:
        path = self._path
        if "ooTextFile" not in self._content[:100]:
            raise UserError(
                f"{path} is not a TextGrid in text form. In Praat, use Save as text file."
            )
        self.text()  # the file's type
        if (kind := self.text()) != "TextGrid":
            raise UserError(f"{path} holds a {kind[:40]}, and not a TextGrid.")
        start = self.number()
        end = self.number()
        size = self._next()
        return Head(start, end, self._as_count(size), slice(*size.span()))

    def text(self) -> str:
        token = self._next()
        if token.lastgroup not in ("loose", "text"):
            self.refuse(f"{token[0][:40]} stands in place of a text in quotes")
        return token[0][1:-1].replace('""', '"')

    def number(self) -> float:
        return self._as_number(self._next())

    def count(self) -> int:
        return self._as_count(self._next())

    def _as_count(self, token: re.Match[str]) -> int:
        return 0 if token["absent"] else int(self._as_number(token))

    def skip_limits(self) -> None:
        self.number()
        self.number()

    def finish(self) -> None:
        if token := next(self._tokens, None):
            self._place = token.start()
            self.refuse("it has more tiers or intervals than its sizes say")

    def refuse(self, reason: str) -> NoReturn:
        line = self._content.count("\n", 0, self._place) + 1
        raise UserError(f"{self._path}:{line}: the TextGrid is damaged: {reason}.")

    def _next(self) -> re.Match[str]:
        token = next(self._tokens, None)
        if token is None:
            self.refuse("it is cut short, or has fewer tiers or intervals than its sizes say")
        self._place = token.start()
        return token

    def _as_number(self, token: re.Match[str]) -> float:
        try:
            value = float(token[0])
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            self.refuse(f"{token[0][:40]} stands in place of a number, such as 1.5")
        return value
