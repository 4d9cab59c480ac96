"""The probe that chooses a frozen encoder's layer."""

import math
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from deepspeech_app.corpora import DEMO
from deepspeech_app.training.layers import best_layer
from deepspeech_app.training.probe import Sample, probe_loss
from tests.support import faults, runs
from tests.support.faults import stop_at
from tests.support.processes import run, start_ranks


def spoken(seed, count, noise):
    """Each of 8 labels is a vector that lasts four frames, between stretches of silence."""
    sounds = np.random.default_rng(0).normal(size=(9, 32))
    rng = np.random.default_rng(seed)
    samples = []
    for _ in range(count):
        labels = (1 + rng.permutation(8)).tolist()
        frames = sounds[np.pad(np.repeat(labels, 4), 10)]
        features = frames + noise * rng.normal(size=frames.shape)
        samples.append(Sample(torch.from_numpy(features).half(), labels))
    return samples


def test_a_probes_loss_rises_with_the_noise_and_is_the_same_each_time():
    losses = [
        probe_loss(spoken(1, 100, noise), spoken(2, 20, noise), 9, 0) for noise in (1, 3, 99, 1)
    ]
    assert losses[0] < 0.2 < losses[1] < 0.8 * losses[2]
    assert losses[3] == losses[0]


@pytest.mark.parametrize(
    ("losses", "expected"),
    [
        ({6: 1.27, 10: 1.15, 14: 0.84, 16: 1.05}, 14),
        ({6: 1.25, 8: 1.40, 14: 1.24}, 6),
        ({6: 3.23, 8: 3.21, 14: 3.25}, None),
        ({6: math.nan, 8: 1.0, 14: 2.0}, 8),
        ({6: math.inf}, None),
    ],
)
def test_the_lowest_of_the_best_layers_is_chosen(losses, expected):
    assert best_layer(losses) == expected


def deafen_all_but_layer_2():
    from deepspeech_app.models.pretrained.whisper import WhisperEncoder

    hidden_states = WhisperEncoder.hidden_states

    def deafened(*arguments):
        return (x if n == 2 else 0 * x for n, x in enumerate(hidden_states(*arguments), 1))

    WhisperEncoder.hidden_states = deafened


@pytest.fixture
def enough_speech(pretrained):
    more = [f"data.train_manifest={DEMO}/train.jsonl", "model.hidden_size=8"]
    return [*pretrained(), *more, "training.max_steps=4", "training.micro_batches=2"]


@pytest.mark.slow
def test_the_choice_is_printed_stored_and_the_same_as_typing_it(enough_speech):
    hooks = [deafen_all_but_layer_2]
    said = run(*enough_speech, hooks=[*hooks, stop_at(faults.STEP, 2)], code=143).err
    assert re.search(r"Each layer's loss: 1: [\d.]+, 2: [\d.]+, 3: [\d.]+. Reading layer 2.", said)
    assert runs.newest("run")["settings"]["model.encoder_layers"] == [2]
    assert "Each layer" not in run(*enough_speech, hooks=hooks).err

    typed = ["model.encoder_layers=[2]", "checkpointing.save_folder=typed"]
    assert "Each layer" not in run(*enough_speech, *typed, hooks=hooks).err
    runs.assert_same_run("run", "typed")


@pytest.mark.slow
def test_a_stop_during_the_probe_and_other_ranks_change_no_bit(enough_speech):
    run(*enough_speech, "checkpointing.save_folder=whole", hooks=[deafen_all_but_layer_2])
    shutil.rmtree("cache")
    for rank in start_ranks(2, *enough_speech, hooks={1: [stop_at(faults.ENCODE, 5)]}):
        rank.wait(143)
    shutil.rmtree("cache")
    assert not list(Path("run").glob("*.pth"))
    hooks = dict.fromkeys((0, 1), (deafen_all_but_layer_2,))
    for rank in start_ranks(2, *enough_speech, hooks=hooks):
        rank.wait(0)
    runs.assert_same_run("run", "whole")
