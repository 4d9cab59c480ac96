"""The models that `model=` can choose."""

from collections.abc import Callable
from typing import Any

from deepspeech_app.config.model import ModelConfig, SpectConfig
from deepspeech_app.models.base import AcousticModel
from deepspeech_app.models.deepspeech.network import DeepSpeech
from deepspeech_app.models.pretrained.network import Pretrained

MODELS: dict[str | None, Callable[..., AcousticModel]] = {
    "bidirectional": DeepSpeech,
    "unidirectional": DeepSpeech,
    "pretrained": Pretrained,
}


def build_model(
    config: ModelConfig, spect: SpectConfig, labels: int, **stored: Any
) -> AcousticModel:
    """Build the model that `config` chooses, with `labels` outputs.

    `stored` is the `architecture` of a checkpoint, whose weights the caller then loads.
    """
    return MODELS[config.kind](config, spect, labels, **stored)
