"""Normalising text, and converting between text and a model's labels."""

import base64
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Any

from deepspeech_app.config.text import Case, Punctuation, TextConfig, Tokens

# Invisible, and never spoken: zero-width space, soft hyphen, direction marks, byte-order mark.
_INVISIBLE = re.compile("[\u200b\u00ad\u200e\u200f\ufeff]")
_INNER_APOSTROPHE = re.compile(r"(?<=\w)['\u2019](?=\w)")
_NOT_A_LETTER = re.compile(r"[^\w\s]|_")
# Thai, Lao, Tibetan, Myanmar, Khmer, kana and Han.
_UNSPACED = re.compile("[\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]")


def normalise_text(text: str, rules: TextConfig) -> str:
    if not text.isascii():
        text = unicodedata.normalize(rules.unicode.value, _INVISIBLE.sub("", text))
    text = in_case(text, rules.case)
    if rules.punctuation is Punctuation.remove:
        parts = _INNER_APOSTROPHE.split(text)
        text = "'".join(
            _NOT_A_LETTER.sub(lambda m: _space_if_punctuation(m[0]), part) for part in parts
        )
    if not text.isascii():  # changing the case can undo the Unicode normalisation
        text = unicodedata.normalize(rules.unicode.value, text)
    return " ".join(text.split())


@cache
def _space_if_punctuation(character: str) -> str:
    return " " if unicodedata.category(character).startswith("P") else character


def in_case(text: str, case: Case) -> str:
    if case is Case.keep:
        return text
    return text.upper() if case is Case.uppercase else text.lower()


def case_of(words: Iterable[str]) -> Case:
    """The letter case that all the words share, or `keep` if they have both or neither."""
    joined = "".join(words)
    if joined.isupper():
        return Case.uppercase
    return Case.lowercase if joined.islower() else Case.keep


def is_unspaced(texts: Iterable[str]) -> bool:
    """Whether the texts are mostly in a script without spaces between words."""
    joined = "".join(texts)
    return 2 * len(_UNSPACED.findall(joined)) > len(joined)


BLANK = ""  # the empty string cannot clash with anything in a transcript
WORD_START = "\u2581"  # sentencepiece's mark


@dataclass(frozen=True)
class Alphabet:
    labels: tuple[str, ...]
    config: TextConfig = field(default_factory=TextConfig)
    bpe_model: str = ""  # sentencepiece's, in base64
    lexicon: dict[str, str] = field(default_factory=dict)  # word: phonemes with spaces between

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def _indices(self) -> dict[str, int]:
        return {label: index for index, label in enumerate(self.labels)}

    @property
    def blank(self) -> int:
        return self._indices[BLANK]

    @cached_property
    def pieces(self) -> tuple[str, ...]:
        """The text that each label adds to a transcript. Repeated spaces are merged later."""
        if self.config.tokens in (Tokens.word, Tokens.phoneme):
            return tuple(f" {label} " if label else BLANK for label in self.labels)
        if self.config.tokens is Tokens.bpe:
            return tuple(label.replace(WORD_START, " ") for label in self.labels)
        return self.labels

    @cached_property
    def _rules(self) -> TextConfig:
        if self.config.case is not Case.keep:
            return self.config
        return replace(self.config, case=case_of(self.lexicon or self.labels))

    @cached_property
    def _bpe(self) -> Any:
        import sentencepiece

        return sentencepiece.SentencePieceProcessor(model_proto=base64.b64decode(self.bpe_model))

    def normalise(self, text: str) -> str:
        """Apply the model's text rules. Unknown characters stay, so they count as errors."""
        text = normalise_text(text, self._rules)
        if self.config.tokens is Tokens.phoneme:
            return " ".join(self.lexicon.get(word, f"<{word}>") for word in text.split())
        return text

    def split(self, text: str) -> Sequence[str]:
        """Split normalised text into tokens, including those that are not labels."""
        if self.config.tokens is Tokens.character:
            return text
        if self.config.tokens is Tokens.bpe:
            return list(self._bpe.encode(text, out_type=str))
        return text.split()

    def unknown(self, tokens: Iterable[str]) -> set[str]:
        return set(tokens).difference(self._indices)

    def encode(self, text: str) -> list[int]:
        """The indices of the known labels in normalised text."""
        return [self._indices[token] for token in self.split(text) if token in self._indices]

    def decode(self, indices: Iterable[int]) -> str:
        return " ".join("".join(self.pieces[index] for index in indices).split())
