"""Word and character error rates, and the accuracy of basecalls."""

import statistics
from collections.abc import Iterable
from dataclasses import astuple, dataclass

from rapidfuzz.distance import Levenshtein

from deepspeech_app.errors import require

# Bonito's rules for aligning a basecall.
_GAP_OPEN = 8
_GAP_EXTEND = 4
_MIN_COVERAGE = 0.5


@dataclass(frozen=True)
class ErrorCounts:
    """Counts that add up over utterances. Spaces count as characters."""

    utterances: int = 0
    word_errors: int = 0
    words: int = 0
    character_errors: int = 0
    characters: int = 0
    empty_hypotheses: int = 0

    def __add__(self, other: "ErrorCounts") -> "ErrorCounts":
        return ErrorCounts(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))

    def rates(self) -> dict[str, float]:
        """The error rates, in percent. With no reference words, each insertion counts as 100."""
        return {
            "wer": 100 * self.word_errors / max(self.words, 1),
            "cer": 100 * self.character_errors / max(self.characters, 1),
            "empty": 100 * self.empty_hypotheses / max(self.utterances, 1),
        }


def count_errors(reference: str, hypothesis: str) -> ErrorCounts:
    """Count the errors of one utterance."""
    words = reference.split()
    return ErrorCounts(
        utterances=1,
        word_errors=Levenshtein.distance(words, hypothesis.split()),
        words=len(words),
        character_errors=Levenshtein.distance(reference, hypothesis),
        characters=len(reference),
        empty_hypotheses=int(not hypothesis),
    )


def score_text(pairs: Iterable[tuple[str, str]]) -> dict[str, float]:
    """Error rates over (reference, hypothesis) pairs."""
    return sum((count_errors(*pair) for pair in pairs), ErrorCounts()).rates()


def basecall_accuracy(reference: str, call: str) -> float:
    """Bonito's accuracy: matches divided by the columns of the best local alignment, in percent."""
    parasail = require("parasail", "basecall", "Scoring basecalls")
    if not call or not reference:
        return 0.0
    alignment = parasail.sw_trace_striped_32(
        call, reference, _GAP_OPEN, _GAP_EXTEND, parasail.dnafull
    )
    if alignment.score <= 0:
        return 0.0
    aligned_call = alignment.traceback.query
    aligned_reference = alignment.traceback.ref
    if len(aligned_reference) - aligned_reference.count("-") < _MIN_COVERAGE * len(reference):
        return 0.0
    matches = sum(a == b for a, b in zip(aligned_call, aligned_reference, strict=True))
    return 100 * matches / len(aligned_reference)


def score_calls(pairs: Iterable[tuple[str, str]]) -> dict[str, float]:
    """Scores over (reference, basecall) pairs. `accuracy` is the median."""
    pairs = list(pairs)
    values = [basecall_accuracy(reference, call) for reference, call in pairs]
    return {
        "accuracy": statistics.median(values),
        "mean_accuracy": statistics.fmean(values),
        "empty": 100 * statistics.fmean(not call for _, call in pairs),
    }
