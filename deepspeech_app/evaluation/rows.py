"""The result for each utterance of a test set, and the list of them, most suspect first."""

import csv
import io
import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from deepspeech_app.ctc.metrics import ErrorCounts
from deepspeech_app.data.manifests.files import manifest_line, path_in_manifest
from deepspeech_app.data.manifests.own_columns import with_own_columns
from deepspeech_app.tasks.task import Recording
from deepspeech_app.text.spreadsheet import escape_cell


@dataclass(frozen=True)
class ScoredRow:
    recording: Recording
    hypothesis: str
    errors: ErrorCounts
    confidence: float  # from 0 to 1, that the row's transcript is what was said


def most_suspect_first(rows: Iterable[ScoredRow]) -> list[ScoredRow]:
    return sorted(rows, key=lambda row: (row.confidence, -row.errors.rates()["cer"]))


def rows_text(path: Path, rows: Iterable[ScoredRow]) -> str:
    """The contents of a .jsonl or .csv file. Either is a manifest, to correct and train on."""
    entries = row_entries(rows, path.parent)
    if path.suffix.lower() == ".jsonl":
        return "".join(map(manifest_line, entries))
    names = dict.fromkeys(name for entry in entries for name in entry)
    used = [name for name in names if any(entry.get(name) is not None for entry in entries)]
    table = io.StringIO()
    table.write("\ufeff")  # without this mark, Excel takes UTF-8 for a code page
    writer = csv.writer(table)
    writer.writerow(map(_cell, used))
    writer.writerows([_cell(entry.get(name)) for name in used] for entry in entries)
    return table.getvalue()


def _cell(value: Any) -> Any:
    is_nested = isinstance(value, list | dict)
    return json.dumps(value, ensure_ascii=False) if is_nested else escape_cell(value)


def row_entries(rows: Iterable[ScoredRow], folder: Path) -> list[dict[str, Any]]:
    """The most suspect first, with paths for a manifest in `folder`."""
    return [_entry(row, folder) for row in most_suspect_first(rows)]


def _entry(row: ScoredRow, folder: Path) -> dict[str, Any]:
    recording, rates = row.recording, row.errors.rates()
    ours = {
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
    return with_own_columns(ours, recording.own_columns)
