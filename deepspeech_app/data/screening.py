"""Deciding, before step 1, which rows can be learned from."""

from collections.abc import Iterable

import numpy as np

from deepspeech_app.config.model import ModelConfig, SpectConfig
from deepspeech_app.ctc.loss import frames_needed
from deepspeech_app.data.dataset import Indices, Utterances
from deepspeech_app.errors import UserError
from deepspeech_app.model.network import output_frames
from deepspeech_app.text.alphabet import Alphabet

SHOWN_PROBLEMS = 5


def screen_for_training(
    found: Utterances,
    rows: Indices,
    alphabet: Alphabet,
    model: ModelConfig,
    spect: SpectConfig,
    fastest_speed: float,
) -> None:
    """Add to `found.problems` the rows whose text CTC cannot align to their audio."""
    # One sample less, for the resampler's rounding.
    samples = (found.durations[rows] * spect.sample_rate / fastest_speed).astype(np.int64) - 1
    available = output_frames(model, spect, samples.clip(min=0))
    for row, frames in zip(rows.tolist(), available.tolist(), strict=True):
        if row in found.problems:
            continue
        text = alphabet.normalise(found.texts[row])
        if not text:
            found.problems[row] = f"{found.paths[row]} has an empty transcript"
        elif unknown := alphabet.unknown(text):
            found.problems[row] = f"the labels lack {_quoted(unknown)}"
        elif 2 * len(text) > frames and frames_needed(text) > frames:
            found.problems[row] = (
                f"{found.paths[row]} lasts {found.durations[row]:.2f} s, "
                f"too short for its {len(text)}-character transcript"
            )


def note_unknown_characters(found: Utterances, rows: Indices, alphabet: Alphabet) -> None:
    """For references, which are scored whole whatever the model can write."""
    for row in rows.tolist():
        if unknown := alphabet.unknown(alphabet.normalise(found.texts[row])):
            found.notes.append(
                f"{found.where(row)}: the labels lack {_quoted(unknown)}, "
                "which will count as errors."
            )


def _quoted(characters: Iterable[str]) -> str:
    return ", ".join(map(repr, sorted(characters)))


def describe_problems(found: Utterances) -> list[str]:
    return [f"{found.where(row)}: {found.problems[row]}." for row in sorted(found.problems)]


def abridged(lines: list[str]) -> str:
    more = len(lines) - SHOWN_PROBLEMS
    return "\n".join(lines[:SHOWN_PROBLEMS] + [f"... and {more} more."] * (more > 0))


def refuse_if_too_many(found: Utterances, max_share: float) -> None:
    bad = len(found.problems)
    if bad > max_share * len(found) or bad == len(found):
        raise UserError(
            f"{abridged(describe_problems(found))}\n{bad} of {len(found)} rows cannot be used. "
            f"Mend them, or raise data.max_bad_share (now {max_share:g}) to skip them."
        )
