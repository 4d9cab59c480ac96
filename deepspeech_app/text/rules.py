"""Normalising transcripts, in the same way for training and for scoring."""

import re
import unicodedata
from collections.abc import Iterable
from functools import cache

from deepspeech_app.config.text import Case, Punctuation, TextConfig

# Invisible, and never spoken: zero-width space, soft hyphen, direction marks, byte-order mark.
_INVISIBLE = re.compile("[\u200b\u00ad\u200e\u200f\ufeff]")
_INNER_APOSTROPHE = re.compile(r"(?<=\w)['\u2019](?=\w)")
_NOT_A_LETTER = re.compile(r"[^\w\s]|_")
# Thai, Lao, Tibetan, Myanmar, Khmer, kana and Han.
_UNSPACED = re.compile("[\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]")


def apply_rules(text: str, rules: TextConfig) -> str:
    if not text.isascii():
        text = unicodedata.normalize(rules.unicode.value, _INVISIBLE.sub("", text))
    text = in_case(text, rules.case)
    if rules.punctuation is Punctuation.remove:
        parts = _INNER_APOSTROPHE.split(text)
        text = "'".join(_NOT_A_LETTER.sub(lambda m: _unpunctuated(m[0]), part) for part in parts)
    if not text.isascii():  # changing the case can undo the form
        text = unicodedata.normalize(rules.unicode.value, text)
    return " ".join(text.split())


@cache
def _unpunctuated(character: str) -> str:
    return " " if unicodedata.category(character).startswith("P") else character


def in_case(text: str, case: Case) -> str:
    if case is Case.keep:
        return text
    return text.upper() if case is Case.uppercase else text.lower()


def case_of(words: Iterable[str]) -> Case:
    """The one case that all these are in, or `keep` if they have both or neither."""
    joined = "".join(words)
    if joined.isupper():
        return Case.uppercase
    return Case.lowercase if joined.islower() else Case.keep


def is_unspaced(texts: Iterable[str]) -> bool:
    """Whether this is mostly a script that puts no spaces between words."""
    joined = "".join(texts)
    return 2 * len(_UNSPACED.findall(joined)) > len(joined)
