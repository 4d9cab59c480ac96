import pytest

from deepspeech_app.config.optim import AdamConfig, AnnealConfig, CosineConfig
from deepspeech_app.config.train import TrainConfig, TrainingConfig
from deepspeech_app.data.plan import Position
from deepspeech_app.training.schedules import learning_rate


def rates(schedule, anneal=None, **length):
    """Two epochs of five steps, at a peak of 1."""
    optim = AdamConfig(learning_rate=1, learning_anneal=anneal)
    config = TrainConfig(
        optim, schedule=schedule, training=TrainingConfig(**{"epochs": 2} | length)
    )
    return [learning_rate(config, Position(n, *divmod(n, 5)), 5) for n in range(10)]


@pytest.mark.parametrize("warm_up", [{"warmup": 0.5}, {"warmup_steps": 5}])
def test_cosine_warms_up_then_falls(warm_up):
    falling = [0.9755, 0.7939, 0.5, 0.2061, 0.0245]
    expected = [0.1, 0.3, 0.5, 0.7, 0.9, *falling]
    assert rates(CosineConfig(**warm_up)) == pytest.approx(expected, abs=1e-4)


def test_max_steps_shortens_the_schedule():
    assert rates(CosineConfig(), epochs=50, max_steps=10) == pytest.approx(rates(CosineConfig()))


def test_anneal_divides_after_each_epoch():
    assert rates(AnnealConfig(), anneal=4) == [1] * 5 + [0.25] * 5
