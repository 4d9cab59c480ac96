import jiwer
import numpy as np
import pytest

from deepspeech_app.evaluation.analysis import Analysis


def test_the_kinds_of_error_agree_with_jiwer():
    analysis, pair = Analysis(), ("a b c d e f", "a x c e f g h")
    analysis.add(*pair)
    expected = jiwer.process_words(*pair)
    for kind in ("substitutions", "deletions", "insertions"):
        assert analysis.scores()[kind] == getattr(expected, kind)


def test_the_interval_is_the_binomial_one():
    analysis = Analysis()
    for number in range(2000):
        analysis.add("a", "b" if number % 5 == 0 else "a")
    margin = 100 * 1.96 * np.sqrt(0.2 * 0.8 / 2000)
    assert analysis.scores()["wer_interval"] == pytest.approx([20 - margin, 20 + margin], abs=0.25)


def test_the_scores_are_those_of_the_last_release():
    analysis, hypotheses = Analysis(), ["a x c", "a b c d", "", "b c d e f g h"]
    for number in range(30):
        analysis.add(" ".join("abcdefg"[: 1 + number % 7]), hypotheses[number % 4])
    assert analysis.scores() == {
        "wer": pytest.approx(84.34782608695652),
        "cer": 88.5,
        "wer_interval": pytest.approx([64.07633791143736, 109.91468741468739]),
        "substitutions": 9,
        "deletions": 49,
        "insertions": 39,
        "words": 115,
        "utterances": 30,
    }
