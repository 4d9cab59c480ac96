"""Normalising text by a model's rules. They are plain settings, which a checkpoint stores."""

import re
import unicodedata
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

from deepspeech_app.config.text import Case, Punctuation, TextConfig
from deepspeech_app.text.numerals import spell_numerals

# Invisible, and never spoken: zero-width space, soft hyphen, direction marks, byte-order mark.
_INVISIBLE = re.compile("[\u200b\u00ad\u200e\u200f\ufeff]")
_INNER_APOSTROPHE = re.compile(r"(?<=\w)['\u2019](?=\w)")
_NOT_A_LETTER = re.compile(r"[^\w\s]|_")
_WITH_DOTLESS_I = ("tr", "tur", "az", "aze", "crh", "gag")


def normalise_text(text: str, rules: TextConfig, case: Case | None = None) -> str:
    """`case` is the one that a model's labels impose."""
    if not text.isascii():
        text = unicodedata.normalize(rules.unicode.value, _INVISIBLE.sub("", text))
    if rules.replace:
        text = _replace(text, rules)
    if rules.numbers:
        text = spell_numerals(text, str(rules.language))
    text = in_case(text, case or rules.case, rules.language, rules.plain_i)
    if rules.punctuation is Punctuation.remove:
        text = _remove_punctuation(text, rules.letters)
    if not text.isascii():  # changing the case can undo the Unicode normalisation
        text = unicodedata.normalize(rules.unicode.value, text)
    return " ".join(text.split())


def _replace(text: str, rules: TextConfig) -> str:
    """If the rules give all text one case, either case matches."""
    options = rules.case, rules.language, rules.plain_i
    replacer = _replacer(tuple(rules.replace.items()), rules.unicode.value, options)
    return replacer(in_case(text, *options))


@lru_cache(maxsize=8)
def _replacer(
    pairs: tuple[tuple[str, str], ...], form: Any, options: tuple[Case, str | None, bool]
) -> Callable[[str], str]:
    """One pass, with the longest match first, so the table's order does not matter."""
    table = {in_case(unicodedata.normalize(form, old), *options): new for old, new in pairs}
    keys = [re.escape(old) for old in sorted(table, key=len, reverse=True)]
    # An accent alone also matches inside a letter that Unicode writes as one character.
    accents = {
        ord(old): table[old] for old in table if len(old) == 1 and unicodedata.combining(old)
    }
    pattern = re.compile("|".join(keys + ["[^\x00-\x7f]"] * bool(accents)))

    def replacement(match: re.Match[str]) -> str:
        if match[0] in table:
            return table[match[0]]
        return unicodedata.normalize("NFD", match[0]).translate(accents)

    return lambda text: pattern.sub(replacement, text)


def _remove_punctuation(text: str, letters: str) -> str:
    if "'" in letters or "\u2019" in letters:  # keyboards and editors swap the two
        text, letters = text.replace("\u2019", "'"), letters + "'"

    def remove(mark: re.Match[str]) -> str:
        return mark[0] if mark[0] in letters else _space_if_punctuation(mark[0])

    return "'".join(_NOT_A_LETTER.sub(remove, part) for part in _INNER_APOSTROPHE.split(text))


@cache
def _space_if_punctuation(character: str) -> str:
    return " " if unicodedata.category(character).startswith("P") else character


def in_case(text: str, case: Case, language: str | None = None, plain_i: bool = False) -> str:
    if case is Case.keep:
        return text
    has_dotless_i = bool(language) and re.split("[-_]", str(language))[0] in _WITH_DOTLESS_I
    if case is Case.uppercase:
        return (text.replace("i", "\u0130") if has_dotless_i else text).upper()
    if has_dotless_i:
        text = text.replace("I\u0307", "i").replace("I", "\u0131")
    return text.lower().replace("i\u0307", "i") if plain_i or has_dotless_i else text.lower()
