import logging
from types import SimpleNamespace

import pytest

from deepspeech_app.config.train import TrainConfig, TrainingConfig
from deepspeech_app.data.plan import Position
from deepspeech_app.tracking import progress
from deepspeech_app.training import schedules
from deepspeech_app.training.reports import StepReport, ValidationReport
from tests.support.processes import run


@pytest.mark.parametrize(
    ("max_steps", "heading"),
    [
        (None, "Epoch 1/3, step 10:"),
        (12, "Epoch 1, step 10/12:"),
        (29, "Epoch 1, step 10/29:"),
        (31, "Epoch 1/3, step 10:"),
    ],
)
def test_the_total_is_that_of_the_limit_which_ends_the_run(caplog, monkeypatch, max_steps, heading):
    monkeypatch.setattr(progress, "log", logging.getLogger("heard by caplog"))
    caplog.set_level(logging.INFO)
    length = TrainingConfig(epochs=3, max_steps=max_steps)
    done = schedules.progress(length, Position(step=9, index=9), 10, 1)
    display = progress.ProgressDisplay(SimpleNamespace(config=TrainConfig(training=length)))
    display.step(StepReport(10, 1, 1, 1, 1, 1, 1, 1, False, seconds=1, progress=done))
    display.validation(ValidationReport(10, 1, {"wer": 50}, {}, []))
    display.close()
    assert caplog.messages[-1].startswith(heading)


def test_the_time_is_estimated_when_the_epochs_are_typed(tiny):
    assert "This should take about" in run(*tiny, "training.max_steps=1").err
