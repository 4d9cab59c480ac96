import shlex
from types import SimpleNamespace

import numpy as np
import pytest

from deepspeech_app.cli.parsing.hydra_app import compose_request
from deepspeech_app.config.train import Monitor
from deepspeech_app.data.plan import Position
from deepspeech_app.launch.advice import next_steps
from deepspeech_app.launch.command_line import CommandLine
from deepspeech_app.training.history import to_line
from deepspeech_app.training.state import Results, ValidatedModel

FALLING, FLAT = [9, 8, 7, 6, 5, 4], [9, 5, 4, 4, 4, 4]
MINE = ["data.train_manifest=my list.csv", "checkpointing.save_folder=run"]


def advice(overrides, losses, wers, hours=2, cers=None):
    """Each suggestion's text, and the settings that its command composes to."""
    config = compose_request(overrides).config
    cers = cers or [wer / 4 for wer in wers]
    records = [
        {"event": "validation", "epoch": epoch, "loss": loss, "wer": wer, "cer": cer}
        for epoch, (loss, wer, cer) in enumerate(zip(losses, wers, cers, strict=True), 1)
    ]
    best = ValidatedModel({}, min(wers), {"wer": min(wers), "loss": min(losses)}, {})
    run = SimpleNamespace(
        state=SimpleNamespace(
            results=Results(list(map(to_line, records)), [best]),
            position=Position(step=10 * len(losses), epoch=len(losses)),
        ),
        data=SimpleNamespace(
            train=SimpleNamespace(durations=np.array([hours * 3600])), monitor=Monitor.wer
        ),
        config=config,
        has_stopped_early=False,
    )
    return {
        text: compose_request(shlex.split(command)[2:]).config
        for text, command in next_steps(run, CommandLine(overrides=overrides))
    }


def test_a_good_model_that_has_levelled_off_gets_no_advice():
    assert advice(MINE, FLAT, FLAT) == {}


def test_a_run_that_still_improves_is_doubled_in_a_new_folder():
    [(text, config)] = advice([*MINE, "training.epochs=6", "optim=sgd"], FALLING, FALLING).items()
    assert "from 6.0% to 4.0%" in text
    assert (config.training.epochs, config.optim.kind) == (12, "sgd")
    assert (config.data.train_manifest, config.checkpointing.save_folder) == ("my list.csv", None)


@pytest.mark.parametrize(
    ("losses", "cers"),
    [
        (FALLING, [90, 88, 86, 84, 82, 80]),
        (FLAT, [30, 28, 26, 24, 22, 20]),
        ([9, 5, 4, 5, 6, 7], [30, 28, 26, 24, 22, 20]),
        ([9, 8], [62, 60]),
    ],
)
def test_a_cer_that_falls_by_two_points_an_epoch_asks_for_a_longer_run(losses, cers):
    given = advice(MINE, losses, [100] * len(cers), cers=cers)
    [(text, config)] = [pair for pair in given.items() if "still improving" in pair[0]]
    assert f"to {cers[-1]}.0%" in text
    assert config.training.epochs == 2 * len(cers)


def test_a_run_that_max_steps_ended_is_doubled_from_what_it_did():
    limits = ["training.epochs=50", "training.max_steps=60"]
    [config] = advice([*MINE, *limits], FALLING, FALLING).values()
    assert (config.training.epochs, config.training.max_steps) == (12, 120)


def test_a_last_drop_in_the_error_alone_is_not_called_improving():
    assert advice(MINE, FLAT, FALLING) == {}


def test_a_pretrained_model_with_minutes_of_speech_asks_for_more():
    text, config = next(iter(advice([*MINE, "model=pretrained"], FLAT, [60] * 6, 0.2).items()))
    assert "12 min is little speech" in text
    assert config.data.train_manifests == ["my list.csv", "more.csv"]
    assert not any("little" in text for text in advice(["model=pretrained", *MINE], FLAT, [60] * 6))


def test_a_rising_validation_loss_is_called_overfitting():
    [(text, config)] = advice([*MINE, "model.dropout=0.1"], [9, 5, 4, 5, 6, 7], FALLING).items()
    assert "rose from 4.0 to 7.0" in text
    assert config.model.dropout == pytest.approx(0.2)


@pytest.mark.parametrize(
    "overrides",
    [
        [*MINE, "model.conv_channels=[4,4]", "optim=sgd"],
        ["+experiment=an4", "data.train_manifest=[a.csv,b.csv]", "data.val_manifest={x:'c d.csv'}"],
    ],
)
def test_a_poor_model_from_little_speech_is_sent_to_few_hours_with_its_data(overrides):
    (first, pretrained), (second, with_lm) = advice(overrides, FLAT, [60] * 6).items()
    assert "2.0 h is too little speech" in first
    assert pretrained.model.kind == "pretrained"
    given = compose_request(overrides).config.data
    assert pretrained.data.train_manifests == given.train_manifests
    assert pretrained.data.val_manifests == given.val_manifests
    assert "language model" in second
    assert with_lm.training.build_lm


def test_much_speech_is_not_called_too_little():
    assert not any("too little" in text for text in advice(MINE, FLAT, [60] * 6, hours=200))
