"""The labels that a model writes, and the way between text and label numbers."""

import base64
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from deepspeech_app.config.text import Case, TextConfig, Tokens
from deepspeech_app.text.rules import apply_rules, case_of

BLANK = ""  # writes nothing, and so cannot clash with anything in a transcript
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
    def _numbers(self) -> dict[str, int]:
        return {label: number for number, label in enumerate(self.labels)}

    @property
    def blank(self) -> int:
        return self._numbers[BLANK]

    @cached_property
    def pieces(self) -> tuple[str, ...]:
        """What each label adds to a transcript. Runs of spaces are merged afterwards."""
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
        """Text as the model would write it. What it cannot write stays, to count as errors."""
        text = apply_rules(text, self._rules)
        if self.config.tokens is Tokens.phoneme:
            return " ".join(self.lexicon.get(word, f"<{word}>") for word in text.split())
        return text

    def split(self, text: str) -> Sequence[str]:
        """Normalised text, cut into would-be labels."""
        if self.config.tokens is Tokens.character:
            return text
        if self.config.tokens is Tokens.bpe:
            return list(self._bpe.encode(text, out_type=str))
        return text.split()

    def unknown(self, tokens: Iterable[str]) -> set[str]:
        return set(tokens).difference(self._numbers)

    def encode(self, text: str) -> list[int]:
        """The numbers of the known labels in normalised text."""
        return [self._numbers[token] for token in self.split(text) if token in self._numbers]

    def decode(self, numbers: Iterable[int]) -> str:
        return " ".join("".join(self.pieces[number] for number in numbers).split())
