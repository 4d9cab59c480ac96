"""The result for each utterance of a test set, and the list of them, most suspect first."""

import csv
import io
import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from deepspeech_app.ctc.metrics import ErrorCounts
from deepspeech_app.data.manifests.files import path_in_manifest
from deepspeech_app.storage.outputs import spreadsheet_cell, write_editable
from deepspeech_app.tasks.task import Recording


@dataclass(frozen=True)
class ScoredRow:
    recording: Recording
    hypothesis: str
    errors: ErrorCounts
    confidence: float  # from 0 to 1, that the row's transcript is what was said


def most_suspect_first(rows: Iterable[ScoredRow]) -> list[ScoredRow]:
    return sorted(rows, key=lambda row: (row.confidence, -row.errors.rates()["cer"]))


def write_rows(path: Path, rows: Iterable[ScoredRow]) -> None:
    """Either form is a manifest too, so it can be corrected and trained on."""
    entries = row_entries(rows, path.parent)
    used = [key for key in entries[0] if any(entry[key] is not None for entry in entries)]
    if path.suffix.lower() == ".jsonl":
        filled = ({k: v for k, v in entry.items() if v is not None} for entry in entries)
        write_editable(path, "".join(json.dumps(e, ensure_ascii=False) + "\n" for e in filled))
        return
    table = io.StringIO()
    table.write("\ufeff")  # without this mark, Excel takes UTF-8 for a code page
    writer = csv.writer(table)
    writer.writerows([used, *([spreadsheet_cell(e[key]) for key in used] for e in entries)])
    write_editable(path, table.getvalue())


def row_entries(rows: Iterable[ScoredRow], folder: Path) -> list[dict[str, Any]]:
    """The most suspect first, with paths for a manifest in `folder`."""
    return [_entry(row, folder) for row in most_suspect_first(rows)]


def _entry(row: ScoredRow, folder: Path) -> dict[str, Any]:
    recording, rates = row.recording, row.errors.rates()
    return {
        "audio_filepath": path_in_manifest(recording.name, folder),
        "text": recording.text,
        "hypothesis": row.hypothesis,
        "wer": round(rates["wer"], 2),
        "cer": round(rates["cer"], 2),
        "confidence": round(row.confidence, 4),
        "line": recording.line,
        "offset": recording.offset,
        "duration": round(recording.seconds, 6),
        "channel": recording.channel,
        "speaker": recording.speaker,
    }
