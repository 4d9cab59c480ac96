"""The pretrained model: an encoder, then either our head or a linear layer."""

import json
import logging
import math
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from deepspeech_app.config.model import PretrainedConfig, SpectConfig
from deepspeech_app.errors import UserError
from deepspeech_app.models.base import AcousticModel, Audio, Joins, ModelOutput, ParameterGroup
from deepspeech_app.models.device import has_fast_bf16
from deepspeech_app.models.features import Count, Masks
from deepspeech_app.models.padding import Padding
from deepspeech_app.models.pretrained.cached_encoder import CachedEncoder
from deepspeech_app.models.pretrained.encoder import Encoder
from deepspeech_app.models.pretrained.head import HeadNetwork, Keep
from deepspeech_app.models.pretrained.labels import published_labels
from deepspeech_app.models.pretrained.pitch import Pitch
from deepspeech_app.models.pretrained.published import (
    Published,
    network_settings,
    open_published,
    sample_rate,
)
from deepspeech_app.models.pretrained.w2v_bert import W2vBertEncoder
from deepspeech_app.models.pretrained.wav2vec2 import Wav2Vec2Encoder
from deepspeech_app.models.pretrained.whisper import WhisperEncoder
from deepspeech_app.tensors import to_device

log = logging.getLogger(__name__)

_MAX_TRIED_LAYERS = 12

FAMILIES: dict[str, type[WhisperEncoder | Wav2Vec2Encoder | W2vBertEncoder]] = {
    "wav2vec2-bert": W2vBertEncoder,
    "whisper": WhisperEncoder,
    **dict.fromkeys(("wav2vec2", "hubert", "wavlm"), Wav2Vec2Encoder),
}


class Pretrained(AcousticModel):
    """A published encoder and what reads it.

    Its `architecture` describes the encoder, and never says where the encoder was found.
    """

    config: PretrainedConfig

    def __init__(
        self,
        config: PretrainedConfig,
        spect: SpectConfig,
        labels: int,
        origin: Published | None = None,
        **stored: Any,
    ) -> None:
        """Build it from `origin`, which by default is the model that `config` names.

        `stored` is a checkpoint's `architecture`. With it, no published file is read.
        """
        if not stored:
            origin = origin or open_published(config.encoder, config.language)
            stored = _architecture(config, origin)
        settings = network_settings(json.loads(stored["published"]))
        encoder = FAMILIES[settings["model_type"]](settings, stored["layers"], origin)
        rate = sample_rate(settings)
        super().__init__(config, replace(spect, sample_rate=rate), encoder.frame_samples)
        self.trains_encoder = config.trains_encoder
        self.encoder = encoder if self.trains_encoder else encoder.requires_grad_(False)
        self.architecture = stored | {"published": json.dumps(settings)}
        has_head = config.has_hidden_layers
        self.pitch = Pitch(self.frame_samples, rate) if has_head and config.pitch else None
        self.head = HeadNetwork(config, encoder.width) if has_head else None
        self.output = nn.Linear(config.hidden_size if has_head else encoder.width, labels)
        if origin and config.keep_output_layer:
            self._load_output_layer(origin)
        self.cached_encoder: CachedEncoder | None = None  # only training has one
        self.train()

    @torch.no_grad()
    def _load_output_layer(self, origin: Published) -> None:
        """The published labels come first in the alphabet. New ones start out unlikely."""
        rows = published_labels(origin).rows
        weight, bias = self.encoder.published_output
        if max(rows) >= len(weight):
            raise UserError(
                f"The vocabulary of {origin.source.name} does not fit its output layer, "
                f"which has only {len(weight)} labels."
            )
        self.output.weight.zero_()[: len(rows)] = weight[rows]
        self.output.bias.fill_(-5)[: len(rows)] = bias[rows]

    def train(self, mode: bool = True) -> "Pretrained":
        super().train(mode)
        if self.head:  # a frozen head keeps its statistics
            self.head.input_norm.train(mode and self.head.project.weight.requires_grad)
        self.encoder.train(mode and self.trains_encoder)
        return self

    def forward(
        self, waveforms: Tensor, lengths: Tensor, masks: Masks | None = None, joins: Joins = ()
    ) -> ModelOutput:
        frames = self.output_frames(waveforms.shape[1])
        padding = Padding(self.output_frames(lengths), frames, self.device)
        keep = Keep(~masks.bands[:, None], ~masks.frames[..., None]) if masks else Keep()
        if self.trains_encoder:  # it learns to fill in the masked frames
            x = self.encode(waveforms, lengths, keep.frames)
            keep = Keep(keep.channels)
        else:
            x = self.encode(waveforms, lengths, joins=joins)
        if self.head is None:
            return ModelOutput(self.output(x * keep.channels * keep.frames), padding.lengths)
        pitch = self.pitch(to_device(waveforms, x.device), lengths, padding) if self.pitch else None
        if has_twins := self.training and self.config.trains_twins:
            keep = keep.with_twins(padding)
        with self._in_bf16_on_a_cpu(has_twins):  # the recurrent head has none, and stays in fp32
            states, padding = self.head(x, pitch, padding, keep)
        logits = self._logits(states[-1], padding)
        if not has_twins:
            return ModelOutput(logits, padding.lengths, self._early_logits(states, padding))
        clips = len(lengths)
        early_logits = self._early_logits([state[:clips] for state in states], padding)
        twin = ModelOutput(logits[clips:], padding.lengths[clips:])
        return ModelOutput(logits[:clips], twin.lengths, early_logits, twin)

    def _early_logits(self, states: list[Tensor], padding: Padding) -> list[Callable[[], Tensor]]:
        return [partial(self._logits, state, padding) for state in states[1:]]

    def forward_joined(
        self, waveforms: Tensor, lengths: Tensor, masks: Masks | None, joins: Joins
    ) -> ModelOutput:
        output: ModelOutput = self(waveforms, lengths, masks, joins)
        return output

    def _logits(self, state: Tensor, padding: Padding) -> Tensor:
        assert self.head is not None
        logits: Tensor = self.output(self.head.at_full_rate(state, padding))
        return logits

    def encode(
        self, waveforms: Tensor, lengths: Tensor, keep: Tensor | int = 1, joins: Joins = ()
    ) -> Tensor:
        """Run the encoder, or read its cached outputs. Gives [batch, frames, width].

        `keep` is zero at the frames to mask in the encoder's input.
        """
        if self.cached_encoder:
            return self.cached_encoder(Audio(waveforms, lengths, joins))
        with self._in_bf16_on_a_cpu(self.encoder.training):
            x: Tensor = self.encoder(waveforms, lengths, keep)
        return x.float()

    def _in_bf16_on_a_cpu(self, is_trained: bool) -> AbstractContextManager[object]:
        """Each launch decides by its own processor. A GPU has `training.precision` for this."""
        is_allowed = is_trained and self.config.allow_bf16 and self.device.type == "cpu"
        if is_allowed and has_fast_bf16(self.device):
            return torch.autocast("cpu", torch.bfloat16)
        return nullcontext()

    @property
    def waveform_device(self) -> torch.device:
        """The cache is keyed by the samples, and fetching them back would wait for the device."""
        return torch.device("cpu") if self.cached_encoder else self.device

    def output_frames(self, samples: Count) -> Count:
        return self.encoder.output_frames(samples)

    def mask_shape(self, samples: int) -> tuple[int, int, float]:
        frame_seconds = self.frame_samples / self.spect.sample_rate
        return self.encoder.width, self.output_frames(samples), frame_seconds

    def precompute(self, batches: Iterable[Audio]) -> None:
        if self.cached_encoder:
            self.cached_encoder.fill(batches)

    @property
    def can_precompute(self) -> bool:
        return self.cached_encoder is not None and self.cached_encoder.cache.takes_more

    def start_training(self) -> None:
        if not self.trains_encoder:
            self.cached_encoder = CachedEncoder(self.encoder, self.config, self.architecture)
        self.train()

    @property
    def audio_variants(self) -> int:
        return 0 if self.trains_encoder else self.config.variants

    def constant_module(self) -> str | None:
        return None if self.trains_encoder else "encoder"

    def parameter_groups(self) -> list[ParameterGroup]:
        rest = [p for name, p in self.named_parameters() if not name.startswith("encoder.")]
        scale = self.config.encoder_rate
        return [ParameterGroup(rest), ParameterGroup(list(self.encoder.parameters()), scale)]

    def hidden_matrices(self) -> list[nn.Parameter]:
        """Not the encoder's: weights that were trained with Adam are best tuned with it."""
        return self.head.matrices() if self.head else []

    def why_no_streaming(self) -> str:
        return "its encoder attends to the whole clip. Train with model=unidirectional"

    def describe(self) -> str:
        config = self.config
        layers = ", ".join(map(str, self.encoder.outputs))
        head = "its output layer" if config.keep_output_layer else "a linear layer"
        if self.head:
            head = f"{config.hidden_layers} x {config.hidden_size} {config.head}"
        facts = [f"layers {layers} of {self.encoder.depth}"]
        for key in ("language", "revision"):
            if value := self.architecture.get(key):
                facts.append(f"{key} {value}")
        name = config.encoder or self.encoder.settings.model_type  # a shared model has no paths
        return f"{name} ({'; '.join(facts)}) and {head}"


def _architecture(config: PretrainedConfig, origin: Published) -> dict[str, Any]:
    """What a checkpoint records of a published encoder."""
    if origin.language and len(origin.languages) > 1:
        log.info(
            "Using %s, one of the %d languages of %s. model.language chooses it.",
            *(origin.language, len(origin.languages), config.encoder),
        )
    return {
        "published": json.dumps(origin.settings),
        "layers": _layers_to_read(config, origin),
        "revision": origin.source.revision,
        "language": origin.language,
    }


def _family_and_depth(origin: Published) -> tuple[type[Encoder], int]:
    family = FAMILIES[origin.settings["model_type"]]
    return family, origin.settings[family.depth_key]


def _layers_to_read(config: PretrainedConfig, origin: Published) -> list[int]:
    family, depth = _family_and_depth(origin)
    if any(layer > depth for layer in config.encoder_layers):
        config.refuse("encoder_layers", f"{config.encoder} has {depth} layers")
    if config.encoder_layers:
        return sorted(set(config.encoder_layers))
    if config.keep_output_layer or not config.freeze_encoder:
        return [depth]
    return sorted({max(1, round(depth * share)) for share in family.usual_depths})


def layers_to_try(origin: Published) -> list[int]:
    """The layers that a probe compares. The lowest quarter knows too little of speech."""
    family, depth = _family_and_depth(origin)
    useful = range(round(depth * family.useful_depth), max(1, depth // 4) - 1, -1)
    return sorted(useful[:: math.ceil(len(useful) / _MAX_TRIED_LAYERS)])
