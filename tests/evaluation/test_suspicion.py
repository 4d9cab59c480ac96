import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from deepspeech_app.evaluation.suspicion import fit_text
from tests.support import tones

HEAR = tones.tone_recogniser().run


def fit(said, written):
    return fit_text(HEAR([tones.say(said)])[0], written, tones.ALPHABET)


@pytest.mark.parametrize(
    ("written", "doubtful"),
    [
        ("Abc, LIKED! ghij", ["LIKED!"]),
        ("abc face hijack ghij", ["hijack", "ghij"]),  # it takes frames from the next
        ("abc ghij", ["abc", "ghij"]),
    ],
)
def test_a_wrong_extra_or_missing_word_is_named_as_it_is_written(written, doubtful):
    found = fit("abc face ghij", written)
    named = [written[word.characters] for word in found.words if word.is_doubtful]
    assert doubtful[0] in named
    assert set(named) <= set(doubtful)
    assert found.suspicion > fit("abc face ghij", "Abc, face ghij.").suspicion + 5


def test_one_wrong_word_counts_for_more_than_a_long_row_of_small_errors():
    said = " ".join(tones.sentences(12))
    slips = "".join(
        "l" if place % 9 == 0 and letter != " " else letter for place, letter in enumerate(said)
    )
    assert fit(said, slips).suspicion < fit("abc face ghij", "abc liked ghij").suspicion
    assert fit(said, slips).suspicion < fit(f"{said} face", f"{said} liked").suspicion


@given(st.text("ab .é中", max_size=30), st.integers(0, 40), st.integers(0, 99))
def test_any_text_and_frames_give_a_finite_score_and_words_in_order(text, frames, seed):
    log_probs = np.log(np.random.default_rng(seed).dirichlet([0.3] * 14, frames) + 1e-30)
    found = fit_text(log_probs.astype(np.float32), text, tones.ALPHABET)
    assert np.isfinite(found.suspicion)
    edges = [edge for word in found.words for edge in (word.frames.start, word.frames.stop)]
    assert edges == sorted(edges)


def test_drafts_are_ranked_by_the_models_hesitation_and_not_by_their_length():
    def score(text, sharpness):
        frames = sharpness * HEAR([tones.say(text)])[0]
        frames -= np.logaddexp.reduce(frames, axis=1, keepdims=True)
        return fit_text(frames, text, tones.ALPHABET, is_draft=True).suspicion

    short, long = "abc face", " ".join(tones.sentences(12))
    assert min(score(short, 0.3), score(long, 0.3)) > max(score(short, 1), score(long, 1))
