"""Converting between text and a model's labels."""

import base64
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from deepspeech_app.config.text import Case, TextConfig, Tokens
from deepspeech_app.text.rules import normalise_text
from deepspeech_app.text.scripts import UNSPACED

BLANK = ""  # the empty string cannot clash with anything in a transcript
_WORD_START = "\u2581"  # sentencepiece's mark


def case_of(words: Iterable[str]) -> Case:
    """The letter case that all the words share, or `keep` if they have both or neither."""
    joined = "".join(words)
    if joined.isupper():
        return Case.uppercase
    return Case.lowercase if joined.islower() else Case.keep


def is_unspaced(texts: Iterable[str]) -> bool:
    """Whether the texts are mostly in a script without spaces between words."""
    joined = "".join(texts)
    return 2 * len(UNSPACED.findall(joined)) > len(joined)


@dataclass(frozen=True)
class Alphabet:
    """A model's labels, and the rules that turn a text into them."""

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
        """The index of CTC's blank."""
        return self._indices[BLANK]

    @cached_property
    def pieces(self) -> tuple[str, ...]:
        """The text that each label adds to a transcript. Repeated spaces are merged later."""
        if self.config.tokens in (Tokens.word, Tokens.phoneme):
            return tuple(f" {label} " if label else BLANK for label in self.labels)
        if self.config.tokens is Tokens.bpe:
            return tuple(label.replace(_WORD_START, " ") for label in self.labels)
        return self.labels

    @cached_property
    def word_separator(self) -> int | None:
        """The label that a pause implies. Other kinds of token bring their own spaces."""
        return None if is_unspaced(self.labels) else self._indices.get(" ")

    @cached_property
    def _case(self) -> Case:
        if self.config.case is not Case.keep:
            return self.config.case
        return case_of(self.lexicon or self.labels)

    @cached_property
    def _long_labels(self) -> re.Pattern[str] | None:
        """Matches one token, if some labels have several characters, as published ones may."""
        labels = sorted((label for label in self.labels if len(label) > 1), key=len, reverse=True)
        return re.compile("|".join([*map(re.escape, labels), "."]), re.DOTALL) if labels else None

    @cached_property
    def _bpe(self) -> Any:
        import sentencepiece

        return sentencepiece.SentencePieceProcessor(model_proto=base64.b64decode(self.bpe_model))

    def normalise(self, text: str) -> str:
        """Apply the model's text rules. Unknown characters stay, so they count as errors."""
        if self.config.tokens is Tokens.phoneme:
            return " ".join(map(self._pronunciation, self.words(text)))
        return normalise_text(text, self.config, self._case)

    def words(self, text: str) -> list[str]:
        """The words of a text under the model's rules, before they become phonemes."""
        return normalise_text(text, self.config, self._case).split()

    def _pronunciation(self, word: str) -> str:
        spoken = self.lexicon.get(word)
        if not spoken and self.config.g2p:
            from deepspeech_app.text.g2p import pronounce  # few models need it

            spoken = pronounce(word, self.config)
        return spoken or f"<{word}>"

    def split(self, text: str) -> Sequence[str]:
        """Split normalised text into tokens, including those that are not labels."""
        if self.config.tokens is Tokens.character:
            return self._long_labels.findall(text) if self._long_labels else text
        if self.config.tokens is Tokens.bpe:
            return list(self._bpe.encode(text, out_type=str))
        return text.split()

    def unknown(self, tokens: Iterable[str]) -> set[str]:
        """The tokens that are not labels."""
        return set(tokens).difference(self._indices)

    def lacking_punctuation(self, text: str) -> set[str]:
        """The text's punctuation marks that no label holds."""
        marks = {each for each in text if unicodedata.category(each).startswith("P")}
        return marks.difference(*self.labels)

    def encode(self, text: str) -> list[int]:
        """The indices of the known labels in normalised text."""
        return [self._indices[token] for token in self.split(text) if token in self._indices]

    def decode(self, indices: Iterable[int]) -> str:
        """The text that these labels write."""
        return " ".join("".join(self.pieces[index] for index in indices).split())
