"""Telling whether a client and a model mean the same language."""

import re
from functools import cache

from babel import Locale
from babel.core import get_global


def is_same_language(first: str, second: str) -> bool:
    """Each is a code of two or three letters, with or without a region, or an English name."""
    return _code(first) == _code(second)


def _code(language: str) -> str:
    language = language.strip().lower()
    code = _without_region(_codes_by_name().get(language, language))
    code = _without_region(get_global("language_aliases").get(code, code))
    return "no" if code == "nb" else code  # OpenAI's clients know Bokmål only as Norwegian


def _without_region(code: str) -> str:
    return re.split("[-_]", code)[0]


@cache
def _codes_by_name() -> dict[str, str]:
    """A few names, such as Ga and Luo, are left out because they would read as codes."""
    names = Locale("en").languages
    return {name.lower(): code for code, name in names.items() if name.lower() not in names}
