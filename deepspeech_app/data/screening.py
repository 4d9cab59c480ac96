"""Finding the rows that cannot be trained on, duplicates, and overlap between sets."""

import shlex
from collections.abc import Iterable

import numpy as np

from deepspeech_app.config.commands import LONG_ROW_SECONDS
from deepspeech_app.config.text import Tokens
from deepspeech_app.ctc.loss import frames_needed
from deepspeech_app.data.spans import Indices, overlaps
from deepspeech_app.data.table import ClipTable
from deepspeech_app.errors import SHOWN_WARNINGS, UserError
from deepspeech_app.models.base import OutputFrames
from deepspeech_app.text.alphabet import Alphabet


def screen_for_training(
    table: ClipTable,
    rows: Indices,
    alphabet: Alphabet,
    output_frames: OutputFrames,
    rate: int,
    fastest_speed: float,
) -> None:
    """Add to `table.problems` the rows whose text CTC cannot align to their audio."""
    # One sample less, for the resampler's rounding.
    samples = (table.durations[rows] * rate / fastest_speed).astype(np.int64) - 1
    available = output_frames(samples.clip(min=0))
    unit = "piece" if alphabet.config.tokens is Tokens.bpe else alphabet.config.tokens
    for row, frames in zip(rows.tolist(), available.tolist(), strict=True):
        if row in table.problems:
            continue
        text = alphabet.split(alphabet.normalise(table.texts[row]))
        if not text:
            table.problems[row] = f"{table.paths[row]} has an empty transcript"
        elif unknown := alphabet.unknown(text):
            table.problems[row] = f"the labels lack {_quoted(unknown)}"
        elif 2 * len(text) > frames and frames_needed(text) > frames:
            table.problems[row] = (
                f"{table.paths[row]} lasts {table.durations[row]:.2f} s, "
                f"too short for its {len(text)}-{unit} transcript"
            )
    _warn_of_long_rows(table, rows)


def _warn_of_long_rows(table: ClipTable, rows: Indices) -> None:
    """Put a warning about them first, since only the first few are shown."""
    long = [r for r in rows[table.durations[rows] > LONG_ROW_SECONDS] if r not in table.problems]
    if not long:
        return
    longest = sorted(long, key=lambda row: -table.durations[row])
    named = [
        f"{table.where(row)} ({table.durations[row]:.0f} s)" for row in longest[:SHOWN_WARNINGS]
    ]
    more = f" and {len(long) - len(named)} more" if len(long) > len(named) else ""
    manifest = shlex.quote(f"manifest={table.manifests[longest[0]]}")
    table.warnings.insert(
        0,
        f"Too long to train on well: {', '.join(named)}{more}. A row over {LONG_ROW_SECONDS:g} s "
        "learns slowly, and one of 10 minutes takes about 5 GB. Cut them at their pauses with\n"
        f"  deepspeech-app align model.model_path=MODEL {manifest} output=aligned.jsonl",
    )


def warn_of_unknown_labels(table: ClipTable, rows: Indices, alphabet: Alphabet) -> None:
    """Warn of validation or test rows whose text the model cannot write. They are kept."""
    for row in rows.tolist():
        if unknown := alphabet.unknown(alphabet.split(alphabet.normalise(table.texts[row]))):
            table.warnings.append(
                f"{table.where(row)}: the labels lack {_quoted(unknown)}, "
                "which will count as errors."
            )


def warn_of_duplicates(table: ClipTable, rows: Indices) -> None:
    """Warn of rows that start at the same place in the same audio as an earlier one."""
    keys = table.spans().keys()[rows]
    _, firsts, groups = np.unique(keys, return_index=True, return_inverse=True)
    harmless = []
    for row, first in zip(rows.tolist(), rows[firsts[groups]].tolist(), strict=True):
        if row != first:
            warning = f"{table.where(row)}: a duplicate of {table.where(first)}."
            if table.texts[row].split() == table.texts[first].split():
                harmless.append(warning)
            else:
                table.warnings.append(
                    f"{warning} Their transcripts differ, so delete the wrong one."
                )
    table.warnings.extend(harmless)  # last, since there may be hundreds


def warn_of_overlap(validation: ClipTable, train: ClipTable, trained: Indices) -> None:
    """Warn of validation rows that share speech with the rows that are trained on."""
    rows = validation.usable()
    found = overlaps(validation.spans().take(rows), train.spans().take(trained))
    for row, other in zip(rows[found >= 0], trained[found[found >= 0]], strict=True):
        validation.warnings.append(
            f"{validation.where(row)}: overlap with training, at {train.where(other)}."
        )


def _quoted(characters: Iterable[str]) -> str:
    return ", ".join(map(repr, sorted(characters)))


def describe_problems(table: ClipTable) -> list[str]:
    """A message for each row that cannot be used."""
    return [f"{table.where(row)}: {table.problems[row]}." for row in sorted(table.problems)]


def first_few(lines: list[str]) -> str:
    """The first of these messages, and a count of the rest."""
    shown = lines[:SHOWN_WARNINGS]
    if len(lines) > len(shown):
        shown.append(f"... and {len(lines) - len(shown)} more.")
    return "\n".join(shown)


def check_bad_share(table: ClipTable, max_share: float, advice: str = "") -> None:
    """Raise UserError if too many of the rows cannot be used."""
    bad = len(table.problems)
    if bad > max_share * len(table) or bad == len(table):
        raise UserError(
            f"{first_few(describe_problems(table))}\n{bad} of {len(table)} rows cannot be used. "
            f"Fix them, or raise data.max_bad_share (now {max_share:g}) to skip them.{advice}"
        )
