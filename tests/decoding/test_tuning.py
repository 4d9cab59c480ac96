import numpy as np
import pytest

from deepspeech_app.config.decoding import LmConfig
from deepspeech_app.decoding.decoder import build_decoder
from deepspeech_app.decoding.tuning import choose, past_edge, tune
from deepspeech_app.decoding.units import Unit, estimate
from tests.support.models import ALPHABET


def test_a_lucky_utterance_does_not_buy_heavier_weights():
    assert choose({(0, 0): [1, 0, 2, 0, 1], (0, 1): [0, 1, 0, 1, 1]}) == (0, 0)


def test_a_steady_gain_does_and_no_more_weight_than_it_needs():
    errors = {(0, 0): [2, 1, 2, 1], (1, 0): [1, 0, 1, 0], (2, 0): [0, 1, 0, 0]}
    assert choose(errors) == (1, 0)


def test_of_equally_light_weights_the_better_wins():
    assert choose({(0, 1): [0, 2, 0, 1], (1, 0): [1, 0, 1, 0]}) == (1, 0)


@pytest.mark.parametrize(
    ("name", "values", "best", "expected"),
    [
        ("alpha", [0.2, 0.4, 0.8], 0.4, None),
        ("alpha", [0.2, 0.4, 0.8], 0.8, 1.4),
        ("alpha", [0.2, 0.4, 0.8], 0.2, 0),
        ("alpha", [0, 0.4], 0, None),
        ("beta", [0, 1], 0, -1.5),
        ("beta", [1], 1, None),
    ],
)
def test_the_next_value_lies_past_the_best_edge(name, values, best, expected):
    assert past_edge(name, values, best) == expected


def test_the_grid_widens_until_the_best_is_inside_it(caplog):
    """Clip n has a space that needs a word bonus of over n + 0.5."""
    own = {"arpa": "".join(estimate(["a b"], Unit.word)), "weights": {}}
    decoder = build_decoder(ALPHABET, 0.02, LmConfig(unknown_penalty=0), own)
    clips = [
        np.array([[-30, 0, -30, -30], [0, -30, -30, -n - 0.5], [-30, -30, 0, -30]], np.float32)
        for n in (0, 1, 2, 3, 4) * 3
    ]
    fixed, widened = (
        tune(decoder, clips, ["a b"] * 15, [0], [0, 1], widen) for widen in (False, True)
    )
    assert (fixed[0].beta, fixed[0].wer) == (1, 80)
    assert "at the edge of the values of beta" in caplog.text
    assert sorted(trial.beta for trial in widened) == [0, 1, 2.5, 4.75, 8.125]
    assert (widened[0].beta, widened[0].wer) == (4.75, 0)
