"""Settings of how transcripts become labels. They are stored with the model."""

from dataclasses import dataclass
from enum import StrEnum
from typing import ClassVar

from deepspeech_app.config.fields import Role, Section, setting

Tokens = StrEnum("Tokens", "character word bpe phoneme")
Case = StrEnum("Case", "keep lowercase uppercase")
Punctuation = StrEnum("Punctuation", "keep remove")


class UnicodeForm(StrEnum):
    NFC = "NFC"
    NFKC = "NFKC"
    NFD = "NFD"
    NFKD = "NFKD"


@dataclass
class TextConfig(Section):
    prefix: ClassVar[str] = "data.text"

    tokens: Tokens = setting(Tokens.character, "What one label stands for.")
    vocabulary_size: int = setting(256, "Maximum pieces to learn, with tokens=bpe.", at_least=2)
    lexicon_path: str | None = setting(
        None, "Lines of `word phoneme phoneme ...`, for tokens=phoneme.", Role.LOCATION
    )
    case: Case = setting(
        Case.keep, "Letter case. With keep, labels of one case convert text to it."
    )
    punctuation: Punctuation = setting(
        Punctuation.keep, "remove turns punctuation into spaces, except apostrophes in words."
    )
    unicode: UnicodeForm = setting(UnicodeForm.NFC, "Unicode normalisation form.")
