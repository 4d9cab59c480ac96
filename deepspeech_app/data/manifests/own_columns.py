"""The user's own columns, which follow a row into every manifest that is made from it."""

from collections.abc import Mapping
from typing import Any

from deepspeech_app.data.manifests.columns import TIMES, Columns, column_meaning

Cells = Mapping[str, Any]

CHECKED = "checked"  # true where a person has accepted the row

# We write these.
_SCORES = ("wer", "cer", "confidence", "suspicion")
_RESULTS = (*_SCORES, "hypothesis", "doubtful", "line", "words", "draft")
# The columns of `transcribe`'s rows before they had a `draft`.
_UNMARKED_DRAFT = {"audio_filepath", "offset", "duration", "text", "confidence"}
_OPTIONAL = {"channel", "speaker", "words"}


def own_columns(entry: Cells, columns: Columns) -> dict[str, Any]:
    """The cells of a row besides its audio, text, times, channel and speaker."""
    used = {name for field, (name, _) in columns.items() if field != "split"}
    return {name: value for name, value in entry.items() if name and name not in used}


def with_own_columns(ours: Cells, own: Cells) -> dict[str, Any]:
    """A row to write. A column is renamed if it would be taken for one of ours."""
    entry = dict(ours)
    for name, value in own.items():
        if name in ours and name in _RESULTS and _has_results(own):
            continue  # the new result replaces it
        new_name = name
        if name in ours or _would_be_read(name):
            while new_name in own:
                new_name = f"original_{new_name}"
        entry[new_name] = value
    return entry


def without_results(own: dict[str, Any]) -> dict[str, Any]:
    """For rows that are cut anew, to which an earlier command's results no longer apply."""
    if not _has_results(own):
        return own
    return {name: value for name, value in own.items() if name not in _RESULTS}


def is_checked(entry: Cells) -> bool:
    """Whether a row is marked as accepted. A spreadsheet holds that as text."""
    return str(entry.get(CHECKED)).strip().lower() == "true"


def is_draft(entry: Cells, text: str) -> bool:
    """Whether `transcribe` wrote this row, and its text has not been corrected since."""
    if is_checked(entry):
        return False
    if "draft" in entry:
        return str(entry["draft"]).split() == text.split()
    return "confidence" in entry and entry.keys() - _OPTIONAL == _UNMARKED_DRAFT


def _has_results(own: Cells) -> bool:
    return "hypothesis" in own or "draft" in own or isinstance(own.get("words"), list)


def _would_be_read(name: str) -> bool:
    meaning = column_meaning(name)
    if meaning is None or meaning.field in ("split", "text_file"):
        return False
    return meaning.field in (*TIMES, "channel") or meaning.rank == 0
