"""Deciding, before step 1, which rows can be learned from."""

import filecmp
from collections.abc import Iterable, Iterator

import numpy as np

from deepspeech_app.config.model import SpectConfig
from deepspeech_app.config.text import Tokens
from deepspeech_app.ctc.loss import frames_needed
from deepspeech_app.data.dataset import Indices, Utterances
from deepspeech_app.data.probe import TRUST_ABOVE_ROWS
from deepspeech_app.errors import UserError
from deepspeech_app.model.features import feature_frames
from deepspeech_app.model.network import strided
from deepspeech_app.text.alphabet import Alphabet

SHOWN_PROBLEMS = 5


def screen_for_training(
    found: Utterances,
    rows: Indices,
    alphabet: Alphabet,
    time_stride: int,
    spect: SpectConfig,
    fastest_speed: float,
) -> None:
    """Add to `found.problems` the rows whose text CTC cannot align to their audio."""
    # One sample less, for the resampler's rounding.
    samples = (found.durations[rows] * spect.sample_rate / fastest_speed).astype(np.int64) - 1
    available = strided(feature_frames(spect, samples.clip(min=0)), time_stride)
    unit = "piece" if alphabet.config.tokens is Tokens.bpe else alphabet.config.tokens
    for row, frames in zip(rows.tolist(), available.tolist(), strict=True):
        if row in found.problems:
            continue
        text = alphabet.split(alphabet.normalise(found.texts[row]))
        if not text:
            found.problems[row] = f"{found.paths[row]} has an empty transcript"
        elif unknown := alphabet.unknown(text):
            found.problems[row] = f"the labels lack {_quoted(unknown)}"
        elif 2 * len(text) > frames and frames_needed(text) > frames:
            found.problems[row] = (
                f"{found.paths[row]} lasts {found.durations[row]:.2f} s, "
                f"too short for its {len(text)}-{unit} transcript"
            )


def note_unknown_labels(found: Utterances, rows: Indices, alphabet: Alphabet) -> None:
    """For references, which are scored whole whatever the model can write."""
    for row in rows.tolist():
        if unknown := alphabet.unknown(alphabet.split(alphabet.normalise(found.texts[row]))):
            found.notes.append(
                f"{found.where(row)}: the labels lack {_quoted(unknown)}, "
                "which will count as errors."
            )


def note_duplicates(found: Utterances) -> None:
    for row, first in _repeats(found, found):
        found.notes.append(f"{found.where(row)}: a duplicate of {found.where(first)}.")


def note_overlap(validation: Utterances, train: Utterances) -> None:
    for row, first in _repeats(validation, train):
        validation.notes.append(
            f"{validation.where(row)}: overlap with training, at {train.where(first)}."
        )


def _repeats(found: Utterances, other: Utterances) -> Iterator[tuple[int, int]]:
    """Each row of `found` whose audio stands on another row in `other`, and the first such row."""
    by_path = max(len(found), len(other)) > TRUST_ABOVE_ROWS  # their files were not opened
    ours, theirs = _audio_keys(found, by_path), _audio_keys(other, by_path)
    keys, firsts = np.unique(theirs, return_index=True)
    first_of = firsts[np.searchsorted(keys, ours).clip(max=len(keys) - 1)]
    is_repeat = theirs[first_of] == ours
    if found is other:
        is_repeat &= first_of != np.arange(len(found))
    for row in np.flatnonzero(is_repeat).tolist():
        first = int(first_of[row])
        is_usable = row not in found.problems and first not in other.problems
        if is_usable and _is_same_file(found.paths[row], other.paths[first]):
            yield row, first


def _audio_keys(found: Utterances, by_path: bool) -> Indices:
    """Equal for the same part of the same audio."""
    files = np.fromiter(map(hash, found.paths), np.int64) if by_path else found.audio_marks
    return np.asarray(files * 1_000_003 + np.rint(found.offsets.clip(min=0) * 1000).astype(int))


def _is_same_file(first: str, second: str) -> bool:
    try:
        return first == second or filecmp.cmp(first, second, shallow=False)
    except OSError:
        return False


def _quoted(characters: Iterable[str]) -> str:
    return ", ".join(map(repr, sorted(characters)))


def describe_problems(found: Utterances) -> list[str]:
    return [f"{found.where(row)}: {found.problems[row]}." for row in sorted(found.problems)]


def abridged(lines: list[str]) -> str:
    more = len(lines) - SHOWN_PROBLEMS
    return "\n".join(lines[:SHOWN_PROBLEMS] + [f"... and {more} more."] * (more > 0))


def refuse_if_too_many(found: Utterances, max_share: float, advice: str = "") -> None:
    bad = len(found.problems)
    if bad > max_share * len(found) or bad == len(found):
        raise UserError(
            f"{abridged(describe_problems(found))}\n{bad} of {len(found)} rows cannot be used. "
            f"Mend them, or raise data.max_bad_share (now {max_share:g}) to skip them.{advice}"
        )
