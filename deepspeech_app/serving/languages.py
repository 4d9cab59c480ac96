"""Telling whether a client and a model mean the same language."""

import re
from functools import cache

from babel import Locale
from babel.core import get_global


def is_same_language(first: str, second: str) -> bool:
    """Whether two names mean one language. Each is an English name, or a code such as pt-BR."""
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
    """Codes by English name, without the few names that would read as codes, such as Ga."""
    names = Locale("en").languages
    return {name.lower(): code for code, name in names.items() if name.lower() not in names}
