import shutil
from pathlib import Path

import pytest

from deepspeech_app.cli.parsing.commands import COMMANDS
from deepspeech_app.cli.parsing.hydra_app import compose_request
from deepspeech_app.cli.parsing.overrides import quote_text
from deepspeech_app.config.fields import from_flat, to_plain
from deepspeech_app.config.text import Case, Punctuation, TextConfig, Tokens
from deepspeech_app.errors import SettingError
from deepspeech_app.text.rules import normalise_text
from deepspeech_app.text.vocabulary import build_alphabet

PLAIN = {"case": Case.lowercase, "punctuation": Punctuation.remove}
needs_espeak = pytest.mark.skipif(not shutil.which("espeak-ng"), reason="eSpeak NG is missing")


def spelled(language):
    return {"numbers": True, "language": language}


@pytest.mark.parametrize(
    ("text", "rules", "expected"),
    [
        ("İZMİR IRMAK", {"language": "tr"}, "izmir \u0131rmak"),
        ("İZMI\u0307R IRMAK", {}, "izmir irmak"),
        ("izmir \u0131rmak", {"language": "az-AZ", "case": Case.uppercase}, "İZMİR IRMAK"),
        (
            "col·lecció, ha\u2019a' ma' 'n anak-anak",
            {"letters": "·'-"},
            "col·lecció ha'a' ma' 'n anak-anak",
        ),
        ("3,5 litre", spelled("fr"), "trois virgule cinq litre"),
        ("1 000 ou 2020 100", spelled("fr"), "mille ou deux mille vingt cent"),
        ("2,5 ve 3,05", spelled("tr"), "iki virgül beş ve üç virgül s\u0131f\u0131r beş"),
        ("2,5", spelled("it"), "due virgola cinque"),
        ("3,05", spelled("vi"), "3 05"),
        ("á ɛ\u0301 é ñ", {"replace": {"\u0301": "", "é": "ee"}}, "a ɛ ee ñ"),
        ("1.000 und 3,5", spelled("de"), "eintausend und drei komma fünf"),
        ("1,200 on the 21st.", spelled("en"), "one thousand two hundred on the twenty first"),
        ("007, 3,5 and B52", spelled("en-GB"), "zero zero seven three five and b52"),
        (
            "DR. A&B, a",
            {"replace": {"Dr.": "Doctor", "&": " and ", "a": "b", "b": "a"}},
            "doctor b and a b",
        ),
        ("5%", {"replace": {"%": " percent"}, **spelled("en")}, "five percent"),
    ],
)
def test_text_rules(text, rules, expected):
    config = TextConfig(**PLAIN | rules)
    assert normalise_text(text, config) == expected
    assert from_flat(TextConfig, to_plain(config)) == config


def test_a_model_that_was_trained_with_the_stray_dot_keeps_it():
    stored = from_flat(TextConfig, {"case": "lowercase", "vocabulary_size": 256})
    assert normalise_text("İ", stored) == "i\u0307"


def test_a_replacement_is_the_same_once_the_labels_impose_a_case():
    alphabet = build_alphabet(["Qaq"], TextConfig(replace={"Q": "k"}))
    assert alphabet.normalise("Qaq") == "kaq"


def test_numerals_need_a_language_that_can_be_spelled():
    with pytest.raises(SettingError, match=r"needs data\.text\.language"):
        TextConfig(numbers=True)
    with pytest.raises(SettingError, match=r"cannot spell data\.text\.language=mdw"):
        normalise_text("1", TextConfig(**spelled("mdw")))


@pytest.mark.parametrize(
    ("typed", "key", "expected"),
    [
        (
            "data.text.replace={&:and,é:e,',':' ',1:one,x:}",
            "replace",
            {"&": "and", "é": "e", ",": " ", "1": "one", "x": ""},
        ),
        ("data.text.letters='·", "letters", "'·"),
        (
            "data.train_manifest=[é.jsonl,my (2).csv,'a,b']",
            "train_manifest",
            ["é.jsonl", "my (2).csv", "a,b"],
        ),
        ("data.train_manifest=take[1]", "train_manifest", "take[1]"),
        (
            "data.val_manifest={a:é=1.csv,b:s3://b/é}",
            "val_manifest",
            {"a": "é=1.csv", "b": "s3://b/é"},
        ),
    ],
)
def test_any_text_can_be_typed(typed, key, expected):
    other = ["data.text.punctuation=remove"] + ["data.train_manifest=t"] * (key == "val_manifest")
    data = compose_request(quote_text(COMMANDS["train"], [typed, *other])).config.data
    assert (vars(data) | vars(data.text))[key] == expected


def test_g2p_needs_phoneme_tokens():
    with pytest.raises(SettingError, match=r"needs data\.text\.tokens=phoneme"):
        TextConfig(g2p="en-gb")


@needs_espeak
def test_g2p_pronounces_only_the_words_that_the_lexicon_lacks(caplog):
    Path("lexicon").write_text("yes Y EH S\n")
    config = TextConfig(Tokens.phoneme, lexicon_path="lexicon", g2p="espeak", language="en")
    alphabet = build_alphabet(["YES SEE"], config)
    assert alphabet.lexicon == {"yes": "Y EH S", "see": "s i\u02d0"}
    assert alphabet.normalise("yes me") == "Y EH S m i\u02d0"
    assert "adds phonemes that lexicon does not use" in caplog.text
    with pytest.raises(SettingError, match="has no voice xx"):
        build_alphabet(["a"], TextConfig(Tokens.phoneme, g2p="xx"))
