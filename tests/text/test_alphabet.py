from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from deepspeech_app.config.text import Case, Punctuation, TextConfig, Tokens, UnicodeForm
from deepspeech_app.errors import UserError
from deepspeech_app.text.alphabet import is_unspaced
from deepspeech_app.text.rules import normalise_text
from deepspeech_app.text.vocabulary import adapt_alphabet, build_alphabet, read_labels

PLAIN = TextConfig(case=Case.lowercase, punctuation=Punctuation.remove, unicode=UnicodeForm.NFKC)


def labels(text):
    Path("labels.json").write_text(text)
    return read_labels("labels.json", TextConfig())


def test_text_takes_the_case_of_the_labels_and_keeps_unknown_characters():
    alphabet = labels('["A", "B", "_", " "]')
    assert alphabet.blank == 2
    assert alphabet.normalise(" ab\tb! ") == "AB B!"
    assert alphabet.unknown("AB B!") == {"!"}
    assert alphabet.encode("AB B") == [0, 1, 3, 1]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("\u201cIt\u2019s well-known,\u201d 'he' said.", "it's well known he said"),
        ("Cafe\u0301 \ufb01n\u200b", "café fin"),
        ("नमस्ते, दुनिया।", "नमस्ते दुनिया"),
        ("你好\uff0c世界。", "你好 世界"),
    ],
)
def test_the_rules(text, expected):
    assert normalise_text(text, PLAIN) == expected


@pytest.mark.parametrize("tokens", [Tokens.character, Tokens.word, Tokens.bpe])
@given(st.lists(st.text("abé_ 世界", max_size=20), max_size=4))
def test_an_alphabet_can_write_the_texts_that_it_came_from(tokens, texts):
    alphabet = build_alphabet([*texts, "ab ba"], TextConfig(tokens))
    for text in map(alphabet.normalise, texts):
        assert alphabet.decode(alphabet.encode(text)) == text


def test_phonemes_come_from_the_first_pronunciation_and_unknown_words_stand_out():
    Path("lexicon").write_text(";;; comment\nGO  G OW\nGO(2) G AH\nNO N OW\n")
    alphabet = build_alphabet([], TextConfig(Tokens.phoneme, lexicon_path="lexicon"))
    assert alphabet.normalise("no go ow") == "N OW G OW <OW>"
    assert alphabet.labels == ("", "G", "N", "OW")


def test_fine_tuning_adds_labels_after_the_old_ones():
    assert adapt_alphabet(labels('["B", "_"]'), ["ab"], TextConfig()).labels == ("B", "", "A")


def test_scripts_without_spaces_are_recognised():
    assert is_unspaced(["今日は良い天気", "สวัสดี"])
    assert all(
        is_unspaced([text]) for text in ("ꦲꦏ꧀ꦱꦫꦗꦮ", "ᬅᬓ᭄ᬱᬭᬩᬮᬶ", "ꆈꌠꉙ")
    )  # Javanese, Balinese, Yi
    assert not is_unspaced(["yes", "안녕 하세요", "привет"])


@pytest.mark.parametrize(
    ("text", "message"),
    [("[", "not valid JSON"), ("{}", "a list"), ('["a", "a"]', "entry 2"), ('["ab"]', "entry 1")],
)
def test_a_bad_labels_file_is_named(text, message):
    with pytest.raises(UserError, match=f"labels.json.*{message}"):
        labels(text)
