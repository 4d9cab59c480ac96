"""The result for each utterance of a test set, and the list of them, most suspect first."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from deepspeech_app.clip import Clip
from deepspeech_app.ctc.metrics import ErrorCounts
from deepspeech_app.data.manifests.writing import manifest_entry, seen_from

# A spreadsheet shows these first, since they are what a person corrects the text by.
_FIRST_COLUMNS = ("audio_filepath", "text", "hypothesis", "doubtful", "wer", "cer", "confidence")


@dataclass(frozen=True)
class ScoredClip:
    """A test clip, and how a model did on it."""

    clip: Clip
    reference: str  # its text, by the model's rules
    hypothesis: str
    errors: ErrorCounts
    confidence: float = 0.0  # from 0 to 1, that the row's transcript is what was said
    suspicion: float = 0.0  # that some of its words are wrong
    doubtful: tuple[str, ...] = ()  # those words, as they are written


def most_suspect_first(rows: Iterable[ScoredClip]) -> list[ScoredClip]:
    """Sort the rows by how likely their transcripts are to be wrong."""
    return sorted(rows, key=lambda row: (-row.suspicion, row.confidence))


def row_entries(rows: Iterable[ScoredClip], folder: Path) -> list[dict[str, Any]]:
    """The rows as entries of a manifest in `folder`, the most suspect first."""
    return [_entry(row, folder) for row in most_suspect_first(rows)]


def _entry(row: ScoredClip, folder: Path) -> dict[str, Any]:
    rates = row.errors.rates()
    loose = row.clip._replace(member=None)  # a packed row names the audio that it was cut from
    entry = manifest_entry(
        seen_from(folder, loose),
        hypothesis=row.hypothesis,
        wer=round(rates["wer"], 2),
        cer=round(rates["cer"], 2),
        confidence=round(row.confidence, 4),
        suspicion=round(row.suspicion, 2),
        doubtful=" ".join(row.doubtful) or None,
        line=row.clip.line,
    )
    return dict.fromkeys(_FIRST_COLUMNS) | entry
