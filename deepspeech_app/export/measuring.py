"""Running an export as its users will: to check it, and to score it."""

import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from rapidfuzz.distance import Levenshtein

from deepspeech_app.audio.decode import read_audio
from deepspeech_app.audio.samples import Samples
from deepspeech_app.clip import Clip
from deepspeech_app.corpora import DEMO
from deepspeech_app.ctc.metrics import count_errors
from deepspeech_app.errors import UserError
from deepspeech_app.evaluation.novelty import novelty_scores
from deepspeech_app.evaluation.rows import ScoredClip
from deepspeech_app.inference.recogniser import MAX_UNSPLIT_SECONDS, Recogniser
from deepspeech_app.terminal import progress_bar

Transcribe = Callable[[Samples], str]
Scores = dict[str, Any]  # as `evaluate` gives them, and `speed`, a multiple of real time

_CHECKED_CLIPS = 6
_MAX_DIFFERENCE = 0.2  # of the characters: on speech that it does not know, a model has many ties


def speech_to_check(rate: int) -> Samples:
    """Some seconds of the bundled speech. For noise, a model would write nothing."""
    paths = sorted((DEMO / "clips").iterdir())[:_CHECKED_CLIPS]
    return np.concatenate([read_audio(Clip(str(path)), rate) for path in paths])


def refuse_other_text(runtime: str, found: str, expected: str) -> None:
    """Raise if a runtime's transcript differs from the expected one by more than rounding."""
    if Levenshtein.distance(found, expected) > 1 + _MAX_DIFFERENCE * len(expected):
        raise UserError(
            f"The export was not written, since {runtime} makes {found!r} of a clip for which "
            f"it should give {expected!r}."
        )


def clips_to_measure(recogniser: Recogniser, manifest: str) -> list[Clip]:
    """A test set's clips, which must all be short enough to run whole."""
    clips = recogniser.test_clips(manifest)
    for each in clips:
        if each.seconds > MAX_UNSPLIT_SECONDS:
            raise UserError(
                f"{manifest}: {each.name} lasts {each.seconds:.0f} s. An exported model takes a "
                f"clip whole, so measure it on clips of {MAX_UNSPLIT_SECONDS:g} s at most."
            )
    return clips


def measure(
    recogniser: Recogniser, forms: Mapping[str, Transcribe], clips: list[Clip]
) -> dict[str, Scores]:
    """Score each form of a model. They take turns, clip by clip."""
    seconds = dict.fromkeys(forms, 0.0)
    rows: dict[str, list[ScoredClip]] = {name: [] for name in forms}
    with progress_bar("Measuring") as show:
        for done, clip in enumerate(clips, 1):
            signal = recogniser.read_test_clip(clip)
            reference = recogniser.decoder.alphabet.normalise(clip.text)
            for name, transcribe in forms.items():
                start = time.perf_counter()
                text = transcribe(signal)
                seconds[name] += time.perf_counter() - start
                rows[name].append(ScoredClip(clip, reference, text, count_errors(reference, text)))
            show(done / len(clips))
    audio = sum(each.seconds for each in clips)
    return {
        name: _scores(recogniser, rows[name]) | {"speed": audio / seconds[name]} for name in forms
    }


def _scores(recogniser: Recogniser, rows: list[ScoredClip]) -> Scores:
    scores: Scores = recogniser.task.score((row.reference, row.hypothesis) for row in rows)
    scores["utterances"] = len(rows)
    scores["minutes"] = sum(row.clip.seconds for row in rows) / 60
    if recogniser.heard and recogniser.task.is_speech:
        scores |= novelty_scores(rows, recogniser.heard)
    return scores
