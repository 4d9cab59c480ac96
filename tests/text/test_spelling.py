import pytest
from hypothesis import given
from hypothesis import strategies as st

from deepspeech_app.config.text import TextConfig, Tokens
from deepspeech_app.text.alphabet import Alphabet
from deepspeech_app.text.spelling import spell, word_ranges
from deepspeech_app.text.vocabulary import build_alphabet

LETTERS = Alphabet(("", " ", "'", *"abcdefghijklmnopqrstuvwxyzñ"))
WORDS = Alphabet(("", "hello", "world"), TextConfig(Tokens.word))
PHONEMES = Alphabet(("", "@", "h"), TextConfig(Tokens.phoneme), lexicon={"huh": "h @"})


def spelled(word, alphabet):
    return "".join("*" if n is None else alphabet.labels[n] for n in spell(word, alphabet))


@pytest.mark.parametrize(
    ("word", "alphabet", "expected"),
    [
        ('"Don\'t!"', LETTERS, "dont"),
        ("Año", LETTERS, "año"),
        ("An\u0303o,", LETTERS, "año"),
        ("Café", LETTERS, "cafe"),
        ("ngώlε\u0301", LETTERS, "ng*l*"),
        ("B52", LETTERS, "b********"),
        ("5%", LETTERS, "********"),
        ("\u2014", LETTERS, ""),
        ("Hello,", WORDS, "hello"),
        ("hello-there", WORDS, "hello*"),
        ("Huh?", PHONEMES, "h@"),
        ("oh", PHONEMES, "**"),
    ],
)
def test_a_word_is_spelled_as_closely_as_the_labels_allow(word, alphabet, expected):
    assert spelled(word, alphabet) == expected


def test_pieces_are_those_that_the_model_learned():
    alphabet = build_alphabet(["hello world"] * 9, TextConfig(Tokens.bpe, vocabulary_size=40))
    assert spell("Hello!", alphabet) == alphabet.encode("hello")


def test_a_script_without_spaces_has_a_word_for_each_character():
    text = "「你好」。OK吗「好」 co-op น้ำเรา"
    words = ["「你", "好」。", "OK", "吗", "「好」", "co-op", "น้ำ", "เรา"]
    assert [text[start:end] for start, end in word_ranges(text)] == words


@given(st.text())
def test_any_text_is_covered_by_its_words_and_can_be_spelled(text):
    words = [text[start:end] for start, end in word_ranges(text)]
    assert "".join(words) == "".join(text.split())
    assert all(n is None or LETTERS.labels[n].isalpha() for w in words for n in spell(w, LETTERS))
