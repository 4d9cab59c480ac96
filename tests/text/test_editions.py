"""Apostrophes and numerals in other scripts, and the rules that stored models keep."""

# ruff: noqa: RUF001

import pytest
from babel.numbers import get_group_symbol
from hypothesis import given
from hypothesis import strategies as st

from deepspeech_app.config.fields import from_flat, to_plain
from deepspeech_app.config.text import Punctuation, TextConfig, UnicodeForm
from deepspeech_app.text.rules import normalise_text


def without_punctuation(text, **rules):
    return normalise_text(text, TextConfig(punctuation=Punctuation.remove, **rules))


def spelled(text, language, **rules):
    return normalise_text(text, TextConfig(numbers=True, language=language, **rules))


@pytest.mark.parametrize("apostrophe", ["'", "\u2019"])
@pytest.mark.parametrize("form", list(UnicodeForm))
@pytest.mark.parametrize(
    "word", ["g\u0331'a", "t\u025b\u0303\u0301'i", "café's", "की'त", "ma˥'a", "k'\u0313a", "a·'a"]
)
def test_an_apostrophe_beside_a_mark_stays_in_its_word(word, form, apostrophe):
    typed = f"'{word}', {word}".replace("'", apostrophe)
    whole = normalise_text(word, TextConfig(unicode=form))
    assert without_punctuation(typed, unicode=form, letters="·") == f"{whole} {whole}"


def test_a_closing_quote_goes():
    assert without_punctuation("'g\u0331' a 他说\u2018好\u2019吗") == "g\u0331 a 他说 好 吗"


@pytest.mark.parametrize(
    ("language", "written", "plain"),
    [
        ("fa", "۴۷\u066c۲۰۰", "47200"),
        ("fa", "۴۷,۲۰۰", "47200"),
        ("fa", "۴۷\u060c۲۰۰", "47200"),
        ("fa", "۲\u066c۰۰۰\u066b۲۵", "2000.25"),
        ("ar-EG", "٣\u066c٠٠٠\u066c٠٠٠", "3000000"),
        ("bn", "১২,৫০,০০০", "1250000"),
        ("te", "౧,౦౦౦", "1000"),
        ("th", "๔๗,๒๐๐", "47200"),
        ("ja", "４７\uff0c２００\uff0e５", "47200.5"),
        ("en", "1,00,000", "100000"),
        ("en-IN", "100,000", "100000"),
        ("en", "47\u2009200.5", "47200.5"),
        ("en", "1,000th", "1000th"),
        ("de-CH", "47'200.5", "47200.5"),
        ("de", "47\u2019200", "47200"),
        ("de", "47 200,5", "47200,5"),
        ("fr-CH", "47 200", "47200"),
        ("ru", "1\u2009000\u2009000", "1000000"),
    ],
)
@pytest.mark.parametrize("form", [UnicodeForm.NFC, UnicodeForm.NFKC])
def test_a_numeral_is_said_alike_however_it_is_written(language, written, plain, form):
    assert spelled(written, language, unicode=form) == spelled(plain, language, unicode=form)


@pytest.mark.parametrize(
    ("language", "text", "expected"),
    [
        ("en", "1,2,300", "one two three hundred"),
        ("en", "5 100", "five one hundred"),
        ("en", "5'11", "five'eleven"),
        ("de", "0,125 100", "null Komma eins zwei fünf einhundert"),
        ("de", "1,500", "eins Komma fünf"),
        ("fa", "۲\u060c۳", "دو\u060cسه"),
    ],
)
def test_lists_and_fractions_are_not_taken_for_thousands(language, text, expected):
    assert spelled(text, language) == expected


@given(
    st.integers(1, 10**11),
    st.sampled_from(["ar_EG", "bn", "de", "de_CH", "en_IN", "es", "fa", "fr", "fr_CH", "th"]),
    st.sampled_from([0x30, 0x660, 0x6F0, 0x9E6, 0xE50, 0xFF10]),
)
def test_any_number_as_its_locale_writes_it_is_one_number(number, locale, zero):
    written = f"{number:,}".replace(",", get_group_symbol(locale, numbering_system="default"))
    written = written.translate({ord(str(digit)): zero + digit for digit in range(10)})
    assert spelled(written, locale) == spelled(str(number), locale)


def test_a_model_from_before_the_editions_keeps_its_rules():
    rules = TextConfig(punctuation=Punctuation.remove, numbers=True, language="en")
    text = "g\u0331'a it's 2\u066c500"
    stored = to_plain(rules)
    assert normalise_text(text, from_flat(TextConfig, stored)) == (
        "g\u0331'a it's two thousand five hundred"
    )
    del stored["edition"]
    assert normalise_text(text, from_flat(TextConfig, stored)) == "g\u0331 a it's two five hundred"
