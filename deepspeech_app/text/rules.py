"""Normalising text by a model's rules. They are plain settings, which a checkpoint stores."""

import re
import unicodedata
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

from deepspeech_app.config.text import Case, Punctuation, TextConfig
from deepspeech_app.text.scripts import is_written_without_spaces

# Invisible, and never spoken: zero-width space, soft hyphen, direction marks, byte-order mark.
_INVISIBLE = re.compile("[\u200b\u00ad\u200e\u200f\ufeff]")
_APOSTROPHES = "'\u2019"
_NOT_A_LETTER = re.compile(r"[^\w\s]|_")
_IN_WORDS = ("L", "N", "M", "Sk", "Cf")  # letters, digits, accents, tone letters and joiners
_WITH_DOTLESS_I = ("tr", "tur", "az", "aze", "crh", "gag")

# The `data.text.edition` from which each of these holds. A model's labels depend on its own.
_PLAIN_I = 1  # a dotted capital I lowers to i, without a second dot
_ALL_SEPARATORS = 2  # numerals may have any script's separators of thousands
_ACCENTS_IN_WORDS = 2  # an apostrophe beside a combining accent is inside its word


def normalise_text(text: str, rules: TextConfig, case: Case | None = None) -> str:
    """Apply the rules to a text. `case` is the one that a model's labels impose."""
    if rules.numbers:
        from deepspeech_app.text import numerals  # few models need it
    reads_all_separators = rules.numbers and rules.edition >= _ALL_SEPARATORS
    if not text.isascii():
        if reads_all_separators:  # NFKC would make ordinary spaces of them
            text = numerals.without_thin_spaces(text)
        text = unicodedata.normalize(rules.unicode.value, _INVISIBLE.sub("", text))
    if rules.replace:
        text = _replace(text, rules)
    if reads_all_separators:
        text = numerals.plain_numerals(text, str(rules.language))
    if rules.numbers:
        text = numerals.spell_numerals(text, str(rules.language))
    text = _in_case(text, case or rules.case, rules.language, rules.edition)
    if rules.punctuation is Punctuation.remove:
        text = _remove_punctuation(text, rules.letters, rules.edition)
    if not text.isascii():  # changing the case can undo the Unicode normalisation
        text = unicodedata.normalize(rules.unicode.value, text)
    return " ".join(text.split())


def _replace(text: str, rules: TextConfig) -> str:
    """Apply the table of replacements. If the rules give all text one case, either matches."""
    options = rules.case, rules.language, rules.edition
    replacer = _replacer(tuple(rules.replace.items()), rules.unicode.value, options)
    return replacer(_in_case(text, *options))


@lru_cache(maxsize=8)
def _replacer(
    pairs: tuple[tuple[str, str], ...], form: Any, options: tuple[Case, str | None, int]
) -> Callable[[str], str]:
    """One pass, with the longest match first, so the table's order does not matter."""
    table = {_in_case(unicodedata.normalize(form, old), *options): new for old, new in pairs}
    keys = [re.escape(old) for old in sorted(table, key=len, reverse=True)]
    # An accent alone also matches inside a letter that Unicode writes as one character.
    accents = {
        ord(old): table[old] for old in table if len(old) == 1 and unicodedata.combining(old)
    }
    if accents:
        keys.append("[^\x00-\x7f]")
    pattern = re.compile("|".join(keys))

    def replacement(match: re.Match[str]) -> str:
        if match[0] in table:
            return table[match[0]]
        return unicodedata.normalize("NFD", match[0]).translate(accents)

    return lambda text: pattern.sub(replacement, text)


def _remove_punctuation(text: str, letters: str, edition: int) -> str:
    if "'" in letters or "\u2019" in letters:  # keyboards and editors swap the two
        text = text.replace("\u2019", "'")
        letters += "'"

    def remove(mark: re.Match[str]) -> str:
        if mark[0] in letters:
            return mark[0]
        if mark[0] in _APOSTROPHES and 0 < mark.start() < len(text) - 1:
            sides = text[mark.start() - 1] + text[mark.end()]
            if _are_in_one_word(sides, letters, edition):
                return "'"
        return _space_if_punctuation(mark[0])

    return _NOT_A_LETTER.sub(remove, text)


def _are_in_one_word(sides: str, letters: str, edition: int) -> bool:
    """Whether an apostrophe between these two characters is inside a word."""
    if edition < _ACCENTS_IN_WORDS:
        return all(each.isalnum() or each == "_" for each in sides)
    if all(map(is_written_without_spaces, sides)):  # there it closes a quotation
        return False
    return all(
        each in letters or unicodedata.category(each).startswith(_IN_WORDS) for each in sides
    )


@cache
def _space_if_punctuation(character: str) -> str:
    return " " if unicodedata.category(character).startswith("P") else character


def _in_case(text: str, case: Case, language: str | None, edition: int) -> str:
    """Convert a text to a case, with the language's own rule for dotted and dotless i."""
    if case is Case.keep:
        return text
    has_dotless_i = language is not None and re.split("[-_]", language)[0] in _WITH_DOTLESS_I
    if case is Case.uppercase:
        return (text.replace("i", "\u0130") if has_dotless_i else text).upper()
    if has_dotless_i:
        text = text.replace("I\u0307", "i").replace("I", "\u0131")
    text = text.lower()
    if has_dotless_i or edition >= _PLAIN_I:
        text = text.replace("i\u0307", "i")
    return text
