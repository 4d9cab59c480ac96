"""The words of a user's text, and the closest that a model's labels come to each."""

import re
import unicodedata
from collections.abc import Iterator
from itertools import groupby

from deepspeech_app.config.text import Tokens
from deepspeech_app.text.alphabet import Alphabet
from deepspeech_app.text.scripts import can_cut, is_written_without_spaces

# Roughly how many labels it takes to say one digit.
_PER_DIGIT = {Tokens.character: 4, Tokens.phoneme: 3, Tokens.bpe: 2, Tokens.word: 1}
_SENTENCE_END = re.compile(r"[.!?\u2026\u061f\u06d4\u0964\u1362\u3002\uff01\uff1f]\W{0,3}$")
_SPOKEN_SIGNS = "%‰&@§+=°"
_OPENING = ("Ps", "Pi")  # the categories of brackets and quotation marks


def word_ranges(text: str) -> Iterator[tuple[int, int]]:
    """The start and end of each word.

    In a script without spaces, each letter is a word, with its marks, vowels and punctuation.
    """
    for match in re.finditer(r"\S+", text):
        start = match.start()
        previous = ""  # the last letter or digit
        for place, character in enumerate(match[0], start):
            if not character.isalnum():
                continue
            is_unspaced = any(map(is_written_without_spaces, previous + character))
            if previous and is_unspaced and can_cut(text, place):
                end = place
                while unicodedata.category(text[end - 1]) in _OPENING:
                    end -= 1
                yield start, end
                start = end
            previous = character
        yield start, match.end()


def ends_sentence(word: str) -> bool:
    """Whether the word ends with a full stop or its like, perhaps inside quotation marks."""
    return bool(_SENTENCE_END.search(word))


def _is_sound(piece: str) -> bool:
    """Whether this text is spoken, unlike a space or punctuation."""
    return any(unicodedata.category(character)[0] in "LMN" for character in piece)


def sound_labels(alphabet: Alphabet) -> list[bool]:
    """Whether each label is spoken. A phoneme is, whichever sign it is written with."""
    if alphabet.config.tokens is Tokens.phoneme:
        return [bool(label) for label in alphabet.labels]
    return [_is_sound(piece) for piece in alphabet.pieces]


def spell(word: str, alphabet: Alphabet) -> list[int | None]:
    """A word's labels that are sounds. None is a sound that the model has no label for."""
    labels = _known(word, alphabet)
    if labels is not None:
        return list(labels)
    kind = alphabet.config.tokens
    spelled: list[int | None] = []
    for role, characters in groupby(word, _role):
        part = "".join(characters)
        if role == "number":
            spelled += _known(part, alphabet) or [None] * len(part) * _PER_DIGIT[kind]
        elif role == "letter":
            for unit in _units(part, alphabet):
                if labels := _closest(unit, alphabet):
                    spelled += labels
                elif not _is_accent(unit):
                    spelled += [None] * (len(unit) if kind is Tokens.phoneme else 1)
    return spelled


def _role(character: str) -> str:
    category = unicodedata.category(character)
    if category[0] == "N" or category == "Sc" or character in _SPOKEN_SIGNS:
        return "number"
    return "letter" if category[0] in "LM" else "silent"


def _units(letters: str, alphabet: Alphabet) -> list[str]:
    """The letters as one if the model can write them, since pieces depend on their neighbours."""
    takes_words = alphabet.config.tokens in (Tokens.word, Tokens.phoneme)
    if takes_words or _closest(letters, alphabet, exact=True):
        return [letters]
    return list(unicodedata.normalize("NFC", letters))


def _closest(text: str, alphabet: Alphabet, exact: bool = False) -> list[int] | None:
    """The labels of the text, or of it in another case, or of it without its accents."""
    spellings = [text, text.lower(), text.upper(), text.capitalize()]
    if not exact:
        bare = "".join(c for c in unicodedata.normalize("NFKD", text) if not _is_accent(c))
        spellings += [bare, bare.lower(), bare.upper()]
    return next(filter(None, (_known(each, alphabet) for each in spellings)), None)


def _is_accent(text: str) -> bool:
    return all(map(unicodedata.combining, text))


def _known(text: str, alphabet: Alphabet) -> list[int] | None:
    normalised = alphabet.normalise(text)
    if alphabet.unknown(alphabet.split(normalised)) - {" "}:
        return None
    is_phonetic = alphabet.config.tokens is Tokens.phoneme
    return [n for n in alphabet.encode(normalised) if is_phonetic or _is_sound(alphabet.pieces[n])]
