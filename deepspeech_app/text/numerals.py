"""Spelling out numerals, as the language writes and says them."""

import importlib
import re
from decimal import Decimal
from functools import lru_cache

from deepspeech_app.errors import SettingError, require

_MAX_DIGITS = 15  # a longer numeral is a code, and is read digit by digit
# With its separators, and any suffix. French parts thousands by a space that does not break.
_NUMERAL = re.compile(r"\d+(?:[.,]\d+|[\u00a0\u202f]\d{3}(?!\d))*(?P<ordinal>(?i:st|nd|rd|th)\b)?")


def spell_numerals(text: str, language: str) -> str:
    """A numeral that touches a letter, as in B52 or 3ème, stays. Its sound is unknown."""

    def spell(match: re.Match[str]) -> str:
        before, after = text[: match.start()][-1:], text[match.end() :][:1]
        is_ordinal = bool(match["ordinal"])
        digits = match[0][: -2 if is_ordinal else None]
        if is_ordinal and not (language.startswith("en") and digits.isdecimal()):
            return match[0]
        if any(letter.islower() or letter.isupper() for letter in before + after):
            return match[0]
        return _words(digits, language, is_ordinal)

    return _NUMERAL.sub(spell, text)


@lru_cache(maxsize=4096)
def _words(numeral: str, language: str, is_ordinal: bool) -> str:
    num2words = require("num2words", "text", "data.text.numbers")
    babel = require("babel", "text", "data.text.numbers")
    numbers, code = importlib.import_module("babel.numbers"), language.replace("-", "_")
    if not {code, code.partition("_")[0]} & num2words.CONVERTER_CLASSES.keys():
        raise SettingError(
            f"data.text.numbers cannot spell data.text.language={language}. It knows "
            f"{', '.join(sorted(num2words.CONVERTER_CLASSES))}. List yours in data.text.replace."
        )

    def say(value: int | Decimal) -> str:
        try:
            kind = "ordinal" if is_ordinal else "cardinal"
            return str(num2words.num2words(value, lang=code, to=kind)).replace(",", "")
        except (ArithmeticError, LookupError, NotImplementedError, TypeError, ValueError):
            return str(value)  # `check` then says that numerals remain

    def say_digits(digits: str) -> str:
        is_code = len(digits) > _MAX_DIGITS or not int(digits[0])
        return " ".join(say(int(part)) for part in (digits if is_code else [digits]))

    if numeral.isdecimal():
        return say_digits(numeral)
    if len(numeral) <= _MAX_DIGITS:
        try:
            value = numbers.parse_decimal(numeral, locale=code, strict=True)
            return say(int(value) if value == int(value) else value)
        except (numbers.NumberFormatError, babel.UnknownLocaleError):
            pass  # a date, a list or another language's separator
    return " ".join(map(say_digits, re.findall(r"\d+", numeral)))
