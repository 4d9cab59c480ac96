"""Word and character error rates over a set of utterances."""

from collections.abc import Iterable
from dataclasses import astuple, dataclass

from rapidfuzz.distance import Levenshtein


@dataclass(frozen=True)
class Errors:
    """Counts that add up over utterances. Spaces count as characters."""

    utterances: int = 0
    word_errors: int = 0
    words: int = 0
    character_errors: int = 0
    characters: int = 0
    empty_hypotheses: int = 0

    def __add__(self, other: "Errors") -> "Errors":
        return Errors(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))

    def rates(self) -> dict[str, float]:
        """Percentages. Against references with no words at all, each insertion is 100."""
        return {
            "wer": 100 * self.word_errors / max(self.words, 1),
            "cer": 100 * self.character_errors / max(self.characters, 1),
            "empty": 100 * self.empty_hypotheses / max(self.utterances, 1),
        }


def count_errors(reference: str, hypothesis: str) -> Errors:
    words = reference.split()
    return Errors(
        utterances=1,
        word_errors=Levenshtein.distance(words, hypothesis.split()),
        words=len(words),
        character_errors=Levenshtein.distance(reference, hypothesis),
        characters=len(reference),
        empty_hypotheses=int(not hypothesis),
    )


def score_text(pairs: Iterable[tuple[str, str]]) -> dict[str, float]:
    """The rates over pairs of a reference and a hypothesis."""
    return sum((count_errors(*pair) for pair in pairs), Errors()).rates()
