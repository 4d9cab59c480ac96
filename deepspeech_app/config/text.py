"""Settings of how transcripts become labels. They are stored with the model."""

from dataclasses import dataclass
from enum import StrEnum, auto
from typing import ClassVar

from deepspeech_app.config.fields import Role, Section, setting


class Tokens(StrEnum):
    character = auto()
    word = auto()
    bpe = auto()
    phoneme = auto()


class Case(StrEnum):
    keep = auto()
    lowercase = auto()
    uppercase = auto()


class Punctuation(StrEnum):
    keep = auto()
    remove = auto()


class UnicodeForm(StrEnum):
    NFC = "NFC"
    NFKC = "NFKC"
    NFD = "NFD"
    NFKD = "NFKD"


@dataclass
class TextConfig(Section):
    prefix: ClassVar[str] = "data.text"

    tokens: Tokens = setting(Tokens.character, "What one label stands for.")
    vocabulary_size: int = setting(256, "Most pieces to learn, with tokens=bpe.", at_least=2)
    lexicon_path: str | None = setting(
        None, "Lines of `word phoneme phoneme ...`, for tokens=phoneme.", Role.LOCATION
    )
    case: Case = setting(Case.keep, "Letter case. Labels of one case impose theirs.")
    punctuation: Punctuation = setting(
        Punctuation.keep, "remove turns it into spaces, but for apostrophes inside words."
    )
    unicode: UnicodeForm = setting(UnicodeForm.NFC, "Unicode normalisation form.")
