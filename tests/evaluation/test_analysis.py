import jiwer
import numpy as np
import pytest

from deepspeech_app.evaluation.analysis import speech_scores


def test_the_kinds_of_error_agree_with_jiwer():
    pair = ("a b c d e f", "a x c e f g h")
    expected = jiwer.process_words(*pair)
    for kind in ("substitutions", "deletions", "insertions"):
        assert speech_scores([pair])[kind] == getattr(expected, kind)


def test_the_interval_is_the_binomial_one():
    scores = speech_scores(("a", "b" if number % 5 == 0 else "a") for number in range(2000))
    margin = 100 * 1.96 * np.sqrt(0.2 * 0.8 / 2000)
    assert scores["wer_interval"] == pytest.approx([20 - margin, 20 + margin], abs=0.25)


def test_the_scores_are_those_of_the_last_release():
    hypotheses = ["a x c", "a b c d", "", "b c d e f g h"]
    pairs = [(" ".join("abcdefg"[: 1 + n % 7]), hypotheses[n % 4]) for n in range(30)]
    assert speech_scores(pairs) == {
        "wer": pytest.approx(84.34782608695652),
        "cer": 88.5,
        "wer_interval": pytest.approx([64.07633791143736, 109.91468741468739]),
        "substitutions": 9,
        "deletions": 49,
        "insertions": 39,
        "words": 115,
        "utterances": 30,
    }
