import pytest

from deepspeech_app.config.optim import (
    AdamConfig,
    AnnealConfig,
    ConstantConfig,
    CosineConfig,
    LinearConfig,
    NoamConfig,
    PiecewiseConfig,
    PlateauConfig,
)
from deepspeech_app.config.train import TrainingConfig
from deepspeech_app.data.plan import Position
from deepspeech_app.training.schedules import learning_rate


def rates(schedule, anneal=None, **length):
    """Two epochs of five steps, at a peak of 1."""
    optim = AdamConfig(learning_rate=1, learning_anneal=anneal)
    training = TrainingConfig(**{"epochs": 2} | length)
    return [
        learning_rate(schedule, optim, training, Position(n, *divmod(n, 5)), 5) for n in range(10)
    ]


@pytest.mark.parametrize("warm_up", [{"warmup": 0.5}, {"warmup_steps": 5}])
def test_cosine_warms_up_then_falls(warm_up):
    falling = [0.9755, 0.7939, 0.5, 0.2061, 0.0245]
    expected = [0.1, 0.3, 0.5, 0.7, 0.9, *falling]
    assert rates(CosineConfig(**warm_up)) == pytest.approx(expected, abs=1e-4)


def test_max_steps_shortens_the_schedule():
    assert rates(CosineConfig(), epochs=50, max_steps=10) == pytest.approx(rates(CosineConfig()))


def test_anneal_divides_after_each_epoch():
    assert rates(AnnealConfig(), anneal=4) == [1] * 5 + [0.25] * 5


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        (ConstantConfig(warmup_steps=2), [0.25, 0.75] + [1] * 8),
        (LinearConfig(final_ratio=0.5), [0.975 - 0.05 * step for step in range(10)]),
        (PiecewiseConfig(milestones=[1], ratios=[0.3]), [1] * 5 + [0.3] * 5),
        (
            PiecewiseConfig(milestones=[2, 4], ratios=[0.5, 0.1], in_steps=True, interpolate=True),
            [1, 0.75, 0.5, 0.3] + [0.1] * 6,
        ),
        (NoamConfig(warmup_steps=2), [0.25, 0.75] + [(2 / (n + 0.5)) ** 0.5 for n in range(2, 10)]),
        (NoamConfig(warmup=0), [step**-0.5 for step in range(1, 11)]),
    ],
)
def test_the_other_schedules(schedule, expected):
    assert rates(schedule) == pytest.approx(expected)


def test_a_plateau_cuts_the_rate_each_time_patience_runs_out():
    schedule = PlateauConfig(factor=0.5, patience=2, final_ratio=0.2)
    config = schedule, AdamConfig(1), TrainingConfig(epochs=9, min_delta=0.5)
    scores = [9, 9, 8.8, 5, 6, 6, 6, 6]
    actual = [learning_rate(*config, Position(), 5, scores[: n + 1]) for n in range(len(scores))]
    assert actual == [1, 1, 0.5, 0.5, 0.5, 0.25, 0.25, 0.2]
