"""Acoustic models: a signal in, and logits for each frame out."""

from collections.abc import Callable
from typing import Any

from deepspeech_app.config.model import ModelConfig, PretrainedConfig, SpectConfig
from deepspeech_app.models.base import AcousticModel
from deepspeech_app.models.deepspeech.network import DeepSpeech
from deepspeech_app.models.pretrained.hub import published_alphabet
from deepspeech_app.models.pretrained.network import Pretrained
from deepspeech_app.text.alphabet import Alphabet

MODELS: dict[str | None, Callable[..., AcousticModel]] = {
    "bidirectional": DeepSpeech,
    "unidirectional": DeepSpeech,
    "pretrained": Pretrained,
}


def build_model(
    config: ModelConfig, spect: SpectConfig, labels: int, **stored: Any
) -> AcousticModel:
    """`stored` is the `architecture` of a checkpoint, whose weights the caller then loads."""
    return MODELS[config.kind](config, spect, labels, **stored)


def fixed_alphabet(config: ModelConfig) -> Alphabet | None:
    """The labels that a model brings with its published weights, if any."""
    if isinstance(config, PretrainedConfig) and config.keep_output_layer:
        return published_alphabet(config.encoder)
    return None
