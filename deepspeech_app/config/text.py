"""Settings of how transcripts become labels. They are stored with the model."""

import re
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, ClassVar

from deepspeech_app.config.fields import Role, Section, setting

Tokens = StrEnum("Tokens", "character word bpe phoneme")
Case = StrEnum("Case", "keep lowercase uppercase")
Punctuation = StrEnum("Punctuation", "keep remove")


class UnicodeForm(StrEnum):
    """The forms of `unicodedata.normalize`. `StrEnum(...)` would lower their case."""

    NFC = "NFC"
    NFKC = "NFKC"
    NFD = "NFD"
    NFKD = "NFKD"


@dataclass(kw_only=True)
class ReadsText(Section):
    """A command that reads the user's text files."""

    encoding: str | None = setting(
        None,
        "The code page of files that are not Unicode, as in cp1254.",
        Role.LOCATION,
        older=None,
    )

    def __post_init__(self) -> None:
        try:
            "a".encode(self.encoding or "utf-8")
        except (LookupError, ValueError):
            self.refuse("encoding", "it must name a code page, such as cp1254, koi8-r or gb18030")
        super().__post_init__()


@dataclass
class TextConfig(Section):
    """The rules that make labels of a transcript."""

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
    language: str | None = setting(
        None, "A code such as tr, for case rules, numerals and g2p.", older=None
    )
    letters: str = setting(
        "", "Marks that count as letters, and that punctuation=remove keeps.", older=""
    )
    numbers: bool = setting(False, "Spell out numerals in data.text.language.", older=False)
    replace: Any = setting(None, "Text to replace first, as in {&:and,Dr.:doctor}.", older=None)
    g2p: str | None = setting(
        None,
        "espeak, or one of its voices: pronounce the words that the lexicon lacks.",
        older=None,
    )
    edition: int = setting(
        2, "Of the finer rules for text. A model keeps its own.", older=0, at_least=0, at_most=2
    )

    def check(self) -> None:
        if self.language and not re.fullmatch(r"[a-z]{2,3}([-_]\w+)*", self.language):
            self.refuse("language", "it must be a code such as tr or pt-BR")
        for name in ("numbers", "g2p"):
            if getattr(self, name) in (True, "espeak") and not self.language:
                self.refuse(name, "it needs data.text.language")
        if self.g2p and self.tokens is not Tokens.phoneme:
            self.refuse("g2p", "it needs data.text.tokens=phoneme")
        if self.replace is not None:
            vars(self)["replace"] = self._replacements() or None

    def _replacements(self) -> dict[str, str]:
        """Hydra's grammar cannot give every key of a mapping, so pairs are accepted too."""
        pairs = list(self.replace.items()) if isinstance(self.replace, dict) else self.replace
        if not (isinstance(pairs, list) and all(map(_is_replacement, pairs))):
            self.refuse("replace", "it must map text to text, as in {&:and}")
        return {str(old): str(new) for old, new in pairs}


def _is_replacement(pair: Any) -> bool:
    if not isinstance(pair, list | tuple) or len(pair) != 2:
        return False
    return all(type(part) in (str, int) for part in pair) and pair[0] != ""
