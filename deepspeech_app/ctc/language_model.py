"""A word-level n-gram language model, read by the KenLM inside flashlight-text."""

import bisect
import gzip
import importlib
import math
import mmap
import os
import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

from bs4 import UnicodeDammit

from deepspeech_app.errors import UserError, require
from deepspeech_app.text.encoding import encodings

_BINARY_MAGIC = b"mmap lm "
_MIN_LOG10 = -20.0  # KenLM gives -100 to unknown words, where the file has no <unk>
_ROUNDING = 1e-3  # other toolkits round a log-probability of 0 up, which KenLM refuses
_NATS = math.log(10)
_SECTION = re.compile(rb"\\(\d+)-grams:")


class LanguageModel:
    """Words are matched whatever their letter case. Scores are natural logarithms."""

    def __init__(self, path: str) -> None:
        kenlm = require("flashlight.lib.text.decoder.kenlm", "lm", "A language model")
        dictionary = importlib.import_module("flashlight.lib.text.dictionary").Dictionary()
        try:
            with _kenlm_file(path) as (usable, words), _without_stderr():
                for word in (words := list(dict.fromkeys([b"<unk>", *words]))):
                    dictionary.add_entry(word)
                self._model = kenlm.KenLM(usable, dictionary)
        except (OSError, EOFError) as error:
            raise UserError(f"lm.lm_path: cannot read {path}: {error}.") from error
        except (RuntimeError, ValueError) as error:
            reason = str(error).strip().splitlines()[-1][:200]
            raise UserError(
                f"lm.lm_path: {path} is not an ARPA or KenLM model: {reason}"
            ) from error
        self._exact = {_decode(word): number for number, word in enumerate(words)}
        self._folded = {word.casefold(): number for word, number in self._exact.items()}
        self._sorted = sorted(self._folded)

    def start(self) -> Any:
        return self._model.start(False)

    def score(self, context: Any, word: str) -> tuple[Any, float]:
        number = self._exact.get(word) or self._folded.get(word.casefold(), 0)
        context, score = self._model.score(context, number)
        return context, max(score, _MIN_LOG10) * _NATS

    def finish(self, context: Any) -> float:
        return float(max(self._model.finish(context)[1], _MIN_LOG10) * _NATS)

    def knows(self, word: str) -> bool:
        return word.casefold() in self._folded

    def has_prefix(self, letters: str) -> bool:
        letters = letters.casefold()
        place = bisect.bisect_left(self._sorted, letters)
        return place < len(self._sorted) and self._sorted[place].startswith(letters)


def _decode(word: bytes) -> str:
    """Word by word, because one bad word must not change how the others are read."""
    if word.isascii():
        return word.decode()
    return str(UnicodeDammit(word, user_encodings=encodings()).unicode_markup)


@contextmanager
def _kenlm_file(path: str) -> Iterator[tuple[str, list[bytes]]]:
    """Yield a file that KenLM accepts, and its vocabulary, which KenLM does not expose."""
    with open(path, "rb") as file:
        head = file.read(len(_BINARY_MAGIC))
        if head == _BINARY_MAGIC:
            yield path, _binary_words(file)
            return
    opener = gzip.open if head.startswith(b"\x1f\x8b") else open
    with opener(path, "rb") as source, tempfile.NamedTemporaryFile(suffix=".arpa") as copy:
        words = _copy_as_strict_arpa(source, copy)
        copy.flush()
        yield copy.name, words


def _binary_words(file: IO[bytes]) -> list[bytes]:
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        start = data.rfind(b"<unk>\0")
        if start < 0:
            raise ValueError("it was built without its vocabulary")
        return data[start:].split(b"\0")[:-1]


def _copy_as_strict_arpa(source: Any, copy: IO[bytes]) -> list[bytes]:
    """Copy the file in strict ARPA: no preamble, tabs between fields, and at least order 2."""
    lines = (line.strip() for line in source)
    if not any(line.endswith(b"\\data\\") and len(line) < 10 for line in lines):
        raise ValueError("it has no \\data\\ line")
    copy.write(b"\\data\\\n")
    words: list[bytes] = []
    order = orders = 0
    for line in filter(None, lines):
        if section := line.startswith(b"\\") and _SECTION.fullmatch(line):
            order = int(section[1])
            copy.write(b"ngram 2=1\n" * (orders == 1) + b"\n" + line + b"\n")
        elif line == b"\\end\\":
            copy.write(b"\n\\2-grams:\n-99\t<s> <s>\n" * (orders == 1) + b"\n\\end\\\n")
            break
        elif order:
            score, *rest = line.split()
            if not score.startswith(b"-") and float(score) < _ROUNDING:
                score = b"0"
            copy.write(b"\t".join([score, b" ".join(rest[:order]), *rest[order:]]) + b"\n")
            words += rest[:1] if order == 1 else []
        else:
            orders += 1
            copy.write(line + b"\n")
    return words


@contextmanager
def _without_stderr() -> Iterator[None]:
    """KenLM prints its own progress bar to stderr."""
    sys.stderr.flush()
    saved = os.dup(2)
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)
