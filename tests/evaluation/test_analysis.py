import jiwer
import numpy as np
import pytest

from deepspeech_app.evaluation.analysis import MAX_WORST, Analysis, render_report


def test_the_kinds_of_error_agree_with_jiwer():
    analysis, pair = Analysis(), ("a b c d e f", "a x c e f g h")
    analysis.add("clip", *pair)
    expected = jiwer.process_words(*pair)
    for kind in ("substitutions", "deletions", "insertions"):
        assert analysis.scores()[kind] == getattr(expected, kind)


def test_the_interval_is_the_binomial_one_and_memory_is_bounded():
    analysis = Analysis()
    for number in range(2000):
        analysis.add(str(number), "a", "b" if number % 5 == 0 else "a")
    margin = 100 * 1.96 * np.sqrt(0.2 * 0.8 / 2000)
    assert analysis.scores()["wer_interval"] == pytest.approx([20 - margin, 20 + margin], abs=0.25)
    assert len(analysis.worst) == MAX_WORST


def test_users_text_stays_text_in_the_report():
    analysis = Analysis()
    analysis.add("<img>", "<img> b", "<img>c")
    page = render_report(analysis, "<img>", "<img>")
    assert "<img" not in page
    assert "&lt;img&gt;c" in page


def test_the_worst_utterances_are_not_pushed_out_by_later_better_ones():
    analysis = Analysis()
    for number in range(MAX_WORST + 1):
        analysis.add(str(number), "a a", "b b" if number < MAX_WORST else "a b")
    assert {mistake.errors for mistake in analysis.worst} == {2}
