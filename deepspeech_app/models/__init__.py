"""Acoustic models: a signal in, and logits for each frame out."""

from collections.abc import Callable

from deepspeech_app.config.model import ModelConfig, SpectConfig
from deepspeech_app.models.base import AcousticModel
from deepspeech_app.models.deepspeech.network import DeepSpeech

MODELS: dict[str | None, Callable[..., AcousticModel]] = {
    "bidirectional": DeepSpeech,
    "unidirectional": DeepSpeech,
}


def build_model(config: ModelConfig, spect: SpectConfig, labels: int) -> AcousticModel:
    return MODELS[config.kind](config, spect, labels)
