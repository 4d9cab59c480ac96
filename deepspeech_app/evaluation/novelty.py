"""How much of a test set is new to the model, and how it scores on known and on new voices."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from deepspeech_app.ctc.metrics import ErrorCounts
from deepspeech_app.data.heard import Heard, describe_overlap, describe_voices, has_known_voice
from deepspeech_app.data.spans import Mask, Spans, overlaps, spans_of
from deepspeech_app.errors import counted
from deepspeech_app.evaluation.rows import ScoredClip


def warnings_about(test: Spans, heard: Heard | None) -> list[str]:
    """What would make a test set's score mislead, such as rows that were trained on."""
    overlap = describe_overlap(test, heard.trained, "test") if heard else []
    return overlap + describe_voices(test, "test")


def novelty_scores(rows: list[ScoredClip], heard: Heard) -> dict[str, Any]:
    """Count what was trained on. Voices are scored apart, if both sets name their speakers."""
    test = spans_of([row.clip for row in rows])
    trained = heard.trained
    scores: dict[str, Any] = {
        "trained_rows": int(np.count_nonzero(overlaps(test, trained) >= 0)),
        "trained_speakers": len(test.voices() & trained.voices()),
    }
    if trained.voices():
        is_known = has_known_voice(test, trained)
        is_named = np.array([bool(name) for name in test.speakers])
        for key, chosen in (("known_voices", is_known), ("new_voices", is_named & ~is_known)):
            if chosen.any():
                scores[key] = _scores_of(rows, test, chosen)
    return scores


def _scores_of(rows: list[ScoredClip], test: Spans, chosen: Mask) -> dict[str, Any]:
    indices = np.flatnonzero(chosen)
    rates = sum((rows[index].errors for index in indices), ErrorCounts()).rates()
    speakers = len(test.take(indices).voices())
    return {
        "wer": rates["wer"],
        "cer": rates["cer"],
        "utterances": len(indices),
        "speakers": speakers,
    }


def voice_lines(scores: dict[str, Any]) -> Iterator[str]:
    """A line for the known voices and one for the new. If all are new, neither is needed."""
    if "known_voices" not in scores:
        return
    for key, title in (("known_voices", "Known voices"), ("new_voices", "New voices")):
        if part := scores.get(key):
            size = f"{counted(part['utterances'], 'utterance')} by "
            size += counted(part["speakers"], "speaker")
            yield f"{title}: WER {part['wer']:.2f}%, CER {part['cer']:.2f}%, in {size}"
