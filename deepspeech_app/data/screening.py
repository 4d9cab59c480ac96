"""Finding the rows that cannot be trained on, duplicates, and overlap between sets."""

import filecmp
import shlex
from collections.abc import Iterable, Iterator

import numpy as np

from deepspeech_app.audio.source import AudioSource
from deepspeech_app.config.commands import LONG_ROW_SECONDS
from deepspeech_app.config.text import Tokens
from deepspeech_app.ctc.loss import frames_needed
from deepspeech_app.data.dataset import Indices, UtteranceTable
from deepspeech_app.data.utterances import MAX_CHECKED_ROWS
from deepspeech_app.errors import SHOWN_WARNINGS, UserError
from deepspeech_app.models.base import OutputFrames
from deepspeech_app.text.alphabet import Alphabet


def screen_for_training(
    table: UtteranceTable,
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


def _warn_of_long_rows(table: UtteranceTable, rows: Indices) -> None:
    """It goes first, since only the first few warnings are shown."""
    long = [r for r in rows[table.durations[rows] > LONG_ROW_SECONDS] if r not in table.problems]
    if not long:
        return
    longest = sorted(long, key=lambda row: -table.durations[row])
    named = [
        f"{table.where(row)} ({table.durations[row]:.0f} s)" for row in longest[:SHOWN_WARNINGS]
    ]
    more = f" and {len(long) - len(named)} more" * (len(long) > len(named))
    manifest = shlex.quote(f"manifest={table.manifests[longest[0]]}")
    table.warnings.insert(
        0,
        f"Too long to train on well: {', '.join(named)}{more}. A row over {LONG_ROW_SECONDS:g} s "
        "learns slowly, and one of 10 minutes takes about 5 GB. Cut them at their pauses with\n"
        f"  deepspeech-app align model.model_path=MODEL {manifest} output=aligned.jsonl",
    )


def warn_of_unknown_labels(table: UtteranceTable, rows: Indices, alphabet: Alphabet) -> None:
    """Validation and test rows are kept even if the model cannot write their text."""
    for row in rows.tolist():
        if unknown := alphabet.unknown(alphabet.split(alphabet.normalise(table.texts[row]))):
            table.warnings.append(
                f"{table.where(row)}: the labels lack {_quoted(unknown)}, "
                "which will count as errors."
            )


def warn_of_duplicates(table: UtteranceTable) -> None:
    for row, first in _repeats(table, table):
        table.warnings.append(f"{table.where(row)}: a duplicate of {table.where(first)}.")


def warn_of_overlap(validation: UtteranceTable, train: UtteranceTable) -> None:
    for row, first in _repeats(validation, train):
        validation.warnings.append(
            f"{validation.where(row)}: overlap with training, at {train.where(first)}."
        )


def _repeats(table: UtteranceTable, other: UtteranceTable) -> Iterator[tuple[int, int]]:
    """Each row of `table` whose audio is also on another row of `other`, and the first such row."""
    by_path = max(len(table), len(other)) > MAX_CHECKED_ROWS  # their files were not opened
    our_keys = _audio_keys(table, by_path)
    other_keys = our_keys if table is other else _audio_keys(other, by_path)
    keys, firsts = np.unique(other_keys, return_index=True)
    first_of = firsts[np.searchsorted(keys, our_keys).clip(max=len(keys) - 1)]
    is_repeat = other_keys[first_of] == our_keys
    if table is other:
        is_repeat &= first_of != np.arange(len(table))
    for row in np.flatnonzero(is_repeat).tolist():
        first = int(first_of[row])
        is_usable = row not in table.problems and first not in other.problems
        if is_usable and _is_same_audio(table.source(row), other.source(first)):
            yield row, first


def _audio_keys(table: UtteranceTable, by_path: bool) -> Indices:
    """Equal for the same part of the same audio."""
    files = table.audio_checksums
    if by_path and (table.members is None or (table.members[:, 0] < 0).any()):
        files = np.fromiter(map(hash, table.paths), np.int64)
    if table.members is not None:
        files = np.where(table.members[:, 0] < 0, files, table.members[:, 3])
    channels = np.zeros(len(table), np.int64)
    channels[list(table.channels)] = list(table.channels.values())
    starts = np.rint(table.offsets.clip(min=0) * 1000).astype(int)
    return np.asarray((files * 1_000_003 + starts) * 31 + channels)


def _is_same_audio(first: AudioSource, second: AudioSource) -> bool:
    """Their keys are equal already. Only local files are compared in full."""
    if first.byte_range and second.byte_range:
        return first.byte_range[1] == second.byte_range[1]
    try:
        is_same_path = first.address == second.address
        return is_same_path or filecmp.cmp(first.address, second.address, shallow=False)
    except OSError:
        return False


def _quoted(characters: Iterable[str]) -> str:
    return ", ".join(map(repr, sorted(characters)))


def describe_problems(table: UtteranceTable) -> list[str]:
    return [f"{table.where(row)}: {table.problems[row]}." for row in sorted(table.problems)]


def first_few(lines: list[str]) -> str:
    more = len(lines) - SHOWN_WARNINGS
    return "\n".join(lines[:SHOWN_WARNINGS] + [f"... and {more} more."] * (more > 0))


def check_bad_share(table: UtteranceTable, max_share: float, advice: str = "") -> None:
    bad = len(table.problems)
    if bad > max_share * len(table) or bad == len(table):
        raise UserError(
            f"{first_few(describe_problems(table))}\n{bad} of {len(table)} rows cannot be used. "
            f"Fix them, or raise data.max_bad_share (now {max_share:g}) to skip them.{advice}"
        )
