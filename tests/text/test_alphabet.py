from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from deepspeech_app.errors import UserError
from deepspeech_app.text.alphabet import alphabet_of, read_labels


def labels(text):
    Path("labels.json").write_text(text)
    return read_labels("labels.json")


def test_text_takes_the_case_of_the_labels_and_keeps_unknown_characters():
    alphabet = labels('["A", "B", "_", " "]')
    assert alphabet.blank == 2
    assert alphabet.normalise(" ab\tb! ") == "AB B!"
    assert alphabet.unknown("AB B!") == {"!"}
    assert alphabet.encode("AB B") == [0, 1, 3, 1]


@given(st.lists(st.text(), min_size=1))
def test_an_alphabet_can_write_the_texts_that_it_came_from(texts):
    alphabet = alphabet_of(texts)
    for text in map(alphabet.normalise, texts):
        assert alphabet.decode(alphabet.encode(text)) == text


@pytest.mark.parametrize(
    ("text", "message"),
    [("[", "not valid JSON"), ("{}", "a list"), ('["a", "a"]', "entry 2"), ('["ab"]', "entry 1")],
)
def test_a_bad_labels_file_is_named(text, message):
    with pytest.raises(UserError, match=f"labels.json.*{message}"):
        labels(text)
