"""A model that is not DeepSpeech, added as docs/architecture.md says. `register` is a hook."""

import random
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import nn

from deepspeech_app.config.fields import GROUPS, setting
from deepspeech_app.config.model import ModelConfig
from deepspeech_app.models.base import AcousticModel, ModelOutput, ParameterGroup
from deepspeech_app.models.registry import MODELS
from deepspeech_app.training import build


class Toy(AcousticModel):
    def __init__(self, config, spect, labels):
        super().__init__(config, spect, frame_samples=320)
        self.conv, self.output = nn.Conv1d(1, 16, 320, 320), nn.Linear(16, labels)
        self.norm = nn.BatchNorm1d(16) if config.batch_norm else nn.Identity()

    def output_frames(self, samples):
        return samples // 320

    def forward(self, waveforms, lengths, masks=None):
        jitter = 1 + 0.1 * (np.random.rand() + random.random() + torch.rand(()))
        x = self.norm(self.conv(waveforms[:, None])).relu() * jitter
        return ModelOutput(self.output(x.mT), self.output_frames(lengths))


class ToyWithGroups(Toy):
    def parameter_groups(self):
        """Not in the order of `parameters()`, and the convolution has a rate of its own."""
        rest = [*self.output.parameters(), *self.norm.parameters()]
        return [ParameterGroup(rest), ParameterGroup([*self.conv.parameters()], self.config.scale)]


def register():
    """Only in a test's own process, because a config class adds itself to `model=`."""

    @dataclass
    class ToyConfig(ModelConfig):
        kind: ClassVar[str] = "toy"

        batch_norm: bool = setting(True, "Use torch's BatchNorm.")
        scale: float | None = setting(None, "The convolution's share of the learning rate.")

    def build(config, *rest):
        return (Toy if config.scale is None else ToyWithGroups)(config, *rest)

    MODELS["toy"] = build
    assert "toy" in GROUPS["model"]


def add_two_loss_terms():
    objective = build.build_objective
    extra = {
        "entropy_loss": lambda out, _: -0.01 * (out.log_probs.exp() * out.log_probs).sum(),
        "blank_loss": lambda out, _: 0.01 * out.log_probs[..., 0].exp().sum(),
    }
    build.build_objective = lambda *arguments: objective(*arguments) | extra
