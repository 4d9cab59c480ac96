"""The characters that a model writes, and the way between text and label numbers."""

import json
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from deepspeech_app.errors import UserError

BLANK = ""  # writes nothing, and so cannot clash with a character in a transcript


def tidy(text: str) -> str:
    """One spelling for each accented letter, and single spaces between words."""
    return " ".join(unicodedata.normalize("NFC", text).split())


@dataclass(frozen=True)
class Alphabet:
    labels: tuple[str, ...]

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {label: number for number, label in enumerate(self.labels)}

    @cached_property
    def _cases(self) -> tuple[bool, bool]:
        """Whether there are upper-case letters, and whether there are lower-case ones."""
        return any(map(str.isupper, self.labels)), any(map(str.islower, self.labels))

    @property
    def blank(self) -> int:
        return self._numbers[BLANK]

    def __len__(self) -> int:
        return len(self.labels)

    def normalise(self, text: str) -> str:
        """Tidy text in the labels' letter case. Unknown characters stay, to count as errors."""
        upper, lower = self._cases
        if upper != lower:
            text = text.upper() if upper else text.lower()
        return tidy(text)

    def unknown(self, text: str) -> set[str]:
        return set(text).difference(self._numbers)

    def extended(self, texts: Iterable[str]) -> "Alphabet":
        """These labels, then the characters of `texts` that they lack."""
        seen = alphabet_of(map(self.normalise, texts)).labels
        return Alphabet((*self.labels, *(label for label in seen if label not in self._numbers)))

    def encode(self, text: str) -> list[int]:
        """The numbers of the known characters of normalised text."""
        return [self._numbers[character] for character in text if character in self._numbers]

    def decode(self, numbers: Iterable[int]) -> str:
        return " ".join("".join(self.labels[number] for number in numbers).split())


def alphabet_of(texts: Iterable[str]) -> Alphabet:
    characters: set[str] = set()
    for text in texts:
        characters.update(tidy(text))
    return Alphabet((BLANK, *sorted(characters)))


def read_labels(path: str) -> Alphabet:
    """Read a JSON list of characters. `_` is the blank; one is put first if there is none."""
    try:
        labels = json.loads(Path(path).read_bytes())
    except OSError as error:
        raise UserError(f"data.labels_path: cannot read {path}: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not valid JSON: {error}.") from error
    if not isinstance(labels, list) or not all(isinstance(label, str) for label in labels):
        raise UserError(f'{path} must hold a list of characters, as in ["_", "A", "B", " "].')
    labels = [unicodedata.normalize("NFC", label) for label in labels]
    for position, label in enumerate(labels):
        if len(label) != 1:
            raise UserError(f"{path}: entry {position + 1}, {label!r}, is not one character.")
        if labels.index(label) != position:
            raise UserError(f"{path}: entry {position + 1}, {label!r}, stands there twice.")
    if "_" not in labels:
        labels.insert(0, "_")
    return Alphabet(tuple(BLANK if label == "_" else label for label in labels))
