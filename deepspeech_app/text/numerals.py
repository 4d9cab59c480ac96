"""Spelling out numerals, as the language writes and says them."""

import re
from decimal import Decimal
from functools import cache, lru_cache
from typing import Any

from deepspeech_app.errors import SettingError, require

# This module is imported only for data.text.numbers.
babel = require("babel", "text", "data.text.numbers")
babel_numbers = require("babel.numbers", "text", "data.text.numbers")
num2words = require("num2words", "text", "data.text.numbers")

_MAX_DIGITS = 15  # a longer numeral is a code, and is read digit by digit
# With its separators, and any suffix. French parts thousands by a space that does not break.
_NUMERAL = re.compile(r"\d+(?:[.,]\d+|[\u00a0\u202f]\d{3}(?!\d))*(?P<ordinal>(?i:st|nd|rd|th)\b)?")
_SPACED_THOUSANDS = re.compile(r"(?<![\d.,])[1-9]\d{0,2}(?: \d{3}){1,4}(?!\d)")
_THIN_SPACES = "\u00a0\u2007\u2009\u200a\u202f"
_ALWAYS_THOUSANDS = "\u066c'\u2019\u02bc"  # the Arabic separator, and Swiss apostrophes
_COMMAS = ",\u060c\uff0c"  # with the Arabic and the full-width one
_OTHER_POINT = re.compile(r"(?<=\d)[\u066b\uff0e](?=\d)")  # Arabic and full-width


def without_thin_spaces(text: str) -> str:
    """Join the thousands that a typographer's space parts, as any language may have them."""
    return _grouped(_THIN_SPACES).sub(_digits_alone, text)


def plain_numerals(text: str, language: str) -> str:
    """Drop the separators of thousands, and give each fraction the language's usual point."""
    thousands, point = _marks(language.replace("-", "_"))
    text = _grouped(thousands).sub(_digits_alone, text)
    if point == ",":  # these languages also part thousands by spaces
        text = _grouped(" ").sub(_digits_alone, text)
    return _OTHER_POINT.sub(point, text)


@cache
def _marks(code: str) -> tuple[str, str]:
    """All that may part thousands in a language, and its decimal point."""
    own = _thousands_mark(code)
    if not own:
        return _ALWAYS_THOUSANDS, "."
    point = str(babel_numbers.get_decimal_symbol(code))
    return _ALWAYS_THOUSANDS + (_COMMAS if own == "," else own.strip()), point


@cache
def _grouped(marks: str) -> re.Pattern[str]:
    """Matches a whole numeral in groups of three, or in India's groups, as in 12,50,000."""
    mark = f"[{re.escape(marks)}]"
    groups = rf"\d{{1,3}}(?:{mark}\d{{3}}){{1,4}}(?!\d)"
    if marks.isspace():  # another numeral may follow after a space
        return re.compile(rf"(?<!\d)(?<!\d[.,]){groups}")
    indian = rf"\d{{1,2}}(?:{mark}\d\d){{1,5}}{mark}\d{{3}}(?!\d)"
    start = rf"(?<!\d)(?<!\d[.,\u066b])(?<!\d{mark})"
    return re.compile(rf"{start}(?:{groups}|{indian})(?!{mark}\d)")


def _digits_alone(numeral: re.Match[str]) -> str:
    is_code = int(numeral[0][0]) == 0
    return numeral[0] if is_code else re.sub(r"\D", "", numeral[0])


def spell_numerals(text: str, language: str) -> str:
    """Write each numeral in words. One that touches a letter, as in B52 or 3ème, stays."""
    code = language.replace("-", "_")
    space = _thousands_mark(code)
    if space.isspace():  # people type an ordinary one
        text = _SPACED_THOUSANDS.sub(lambda match: match[0].replace(" ", space), text)

    def spell(match: re.Match[str]) -> str:
        neighbours = text[: match.start()][-1:] + text[match.end() :][:1]
        is_ordinal = bool(match["ordinal"])
        digits = match[0][:-2] if is_ordinal else match[0]
        is_plain = digits.isdecimal() and len(digits) <= _MAX_DIGITS
        if is_ordinal and not (language.startswith("en") and is_plain):
            return match[0]
        if any(letter.islower() or letter.isupper() for letter in neighbours):
            return match[0]
        return _say(int(digits), code, "ordinal") if is_ordinal else _words(digits, code)

    return _NUMERAL.sub(spell, text)


@lru_cache(maxsize=4096)
def _words(numeral: str, code: str) -> str:
    if not numeral.isdecimal() and len(numeral) <= _MAX_DIGITS:
        try:
            typed = re.sub(r"\s", _thousands_mark(code), numeral)
            value = babel_numbers.parse_decimal(typed, locale=code, strict=True)
            return _say(int(value), code) if value == int(value) else _say_fraction(value, code)
        except (babel_numbers.NumberFormatError, babel.UnknownLocaleError):
            pass  # a date, a list or another language's separator
    return " ".join(_say_digits(digits, code) for digits in re.findall(r"\d+", numeral))


def _say_digits(digits: str, code: str) -> str:
    is_code = len(digits) > _MAX_DIGITS or int(digits[0]) == 0
    return " ".join(_say(int(part), code) for part in (digits if is_code else [digits]))


def _say_fraction(value: Decimal, code: str) -> str:
    """Say a fraction, digit by digit where num2words would drop digits or read 0.5 as 50."""
    probes = {_say(probe, code) for probe in (3, 3.5, 3.05, 3.005, 3.001)}
    if len(probes) == 5 and not any(map(str.isdecimal, "".join(probes))):
        return _say(float(value), code)
    point = getattr(_converter(code), "pointword", None)
    if not (isinstance(point, str) and point.isalpha()):
        return str(value)
    digits = f"{value:f}".partition(".")[2]
    return " ".join([_say(int(value), code), point, *(_say(int(each), code) for each in digits)])


@lru_cache(maxsize=4096, typed=True)  # ordinals, and the probes for every fraction, repeat
def _say(value: float, code: str, kind: str = "cardinal") -> str:
    """A number in words. What cannot be said stays a numeral, and `check` says so."""
    _converter(code)  # refuses a language that num2words lacks
    try:
        words = num2words.num2words(value, lang=code, to=kind)
    except (ArithmeticError, LookupError, NotImplementedError, TypeError, ValueError):
        words = ""
    return str(words or value).replace(",", "")


def _converter(code: str) -> Any:
    known = num2words.CONVERTER_CLASSES
    if converter := known.get(code) or known.get(code.partition("_")[0]):
        return converter
    raise SettingError(
        f"data.text.numbers cannot spell data.text.language={code.replace('_', '-')}. It knows "
        f"{', '.join(sorted(known))}. List yours in data.text.replace."
    )


@cache
def _thousands_mark(code: str) -> str:
    try:
        return str(babel_numbers.get_group_symbol(code))
    except (babel.UnknownLocaleError, ValueError):
        return ""
