from deepspeech_app.evaluation.lm_tuning import choose


def test_a_lucky_utterance_does_not_buy_heavier_weights():
    assert choose({(0, 0): [1, 0, 2, 0, 1], (0, 1): [0, 1, 0, 1, 1]}) == (0, 0)


def test_a_steady_gain_does_and_no_more_weight_than_it_needs():
    errors = {(0, 0): [2, 1, 2, 1], (1, 0): [1, 0, 1, 0], (2, 0): [0, 1, 0, 0]}
    assert choose(errors) == (1, 0)


def test_of_equally_light_weights_the_better_wins():
    assert choose({(0, 1): [0, 2, 0, 1], (1, 0): [1, 0, 1, 0]}) == (1, 0)
