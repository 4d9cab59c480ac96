"""The pretrained model: an encoder, then either our recurrent head or its own output layer."""

import hashlib
import json
import logging
from dataclasses import replace
from functools import cached_property, partial
from importlib import metadata
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from deepspeech_app.config.model import (
    BidirectionalConfig,
    PretrainedConfig,
    SpectConfig,
)
from deepspeech_app.errors import UserError
from deepspeech_app.models.base import AcousticModel, ModelOutput, ParameterGroup
from deepspeech_app.models.batch_norm import InputNorm
from deepspeech_app.models.deepspeech.network import RecurrentBlock
from deepspeech_app.models.device import has_fast_bf16
from deepspeech_app.models.features import Count, Masks
from deepspeech_app.models.padding import Padding
from deepspeech_app.models.pretrained.encoders import FAMILIES
from deepspeech_app.models.pretrained.labels import published_labels
from deepspeech_app.models.pretrained.pitch import PITCH_FEATURES, Pitch
from deepspeech_app.models.pretrained.published import (
    Published,
    network_settings,
    open_published,
    sample_rate,
)
from deepspeech_app.models.processor import cpu_capabilities
from deepspeech_app.storage.cache import Cache
from deepspeech_app.tensors import padded_length, to_device
from deepspeech_app.version import __version__

log = logging.getLogger(__name__)

_CACHE_VERSION = 3  # changes with any change to the encoder's arithmetic
_CACHE_IS_FULL = (
    "The encoder cache in %s takes no more clips: %s. The rest are encoded again in each epoch, "
    "which is slower. See model.cache_gb and model.cache_dir."
)

Outputs = NDArray[np.float16]  # the encoder's for one clip, flattened


class _Keep(NamedTuple):
    """Factors that are zero where SpecAugment masks. Its bands are the encoder's channels."""

    channels: Tensor | int = 1
    frames: Tensor | int = 1


class RecurrentHead(nn.Module):
    """Bidirectional LSTMs at half the encoder's frame rate, which halves their cost."""

    def __init__(self, config: PretrainedConfig, inputs: int) -> None:
        super().__init__()
        width, self.time_stretch = config.hidden_size, config.time_stretch
        self.input_norm, self.project = InputNorm(inputs), nn.Linear(inputs, width)
        self.pitch = nn.Conv1d(PITCH_FEATURES, width, 5, padding=2) if config.pitch else None
        self.merge, self.dropout = nn.Linear(2 * width, width), nn.Dropout(config.dropout)
        layer = BidirectionalConfig(
            hidden_size=width, dropout=config.dropout, layer_norm=True, residual=True
        )
        layers = range(config.hidden_layers)
        self.rnns = nn.ModuleList(RecurrentBlock(width, layer, first=False) for _ in layers)
        self.output_norm, self.split = nn.LayerNorm(width), nn.Linear(width, 2 * width)

    def forward(
        self, x: Tensor, pitch: Tensor | None, padding: Padding, keep: _Keep
    ) -> tuple[list[Tensor], Padding]:
        """Run [batch, frames, inputs] through the layers. Gives their input, then each output."""
        x = self.project(self.input_norm(x, padding, keep.channels))
        if self.pitch is not None and pitch is not None:
            x = x + self.pitch(pitch.transpose(1, 2)).transpose(1, 2)
        x = x * keep.frames
        if self.training and self.time_stretch:
            x, padding = _stretch(x, padding, self.time_stretch)
        x = padding.zero(self.dropout(functional.gelu(x)))
        x = functional.pad(x, (0, 0, 0, 1))
        x = self.merge(torch.cat([x[:, :-1:2], x[:, 1::2]], dim=2))
        halved = Padding((padding.lengths + 1) // 2, x.shape[1], x.device)
        states = [x]
        for block in self.rnns:
            states.append(block(states[-1], halved))
        return states, padding

    def at_full_rate(self, x: Tensor, padding: Padding) -> Tensor:
        """One of `forward`'s states as [batch, frames, width]."""
        pairs: Tensor = self.split(self.output_norm(x))
        return pairs.reshape(x.shape[0], 2 * x.shape[1], -1)[:, : padding.frames]


def _stretch(x: Tensor, padding: Padding, limit: float) -> tuple[Tensor, Padding]:
    """Change the tempo by repeating or dropping frames. Cached audio cannot vary otherwise.

    A batch has one tempo, so that it gains no padding.
    """
    speed, phase = torch.rand(2).tolist()
    sources = torch.arange(phase, padding.frames, 1 + limit * (2 * speed - 1)).long()
    sources = sources.clamp(max=padding.frames - 1)  # against rounding
    lengths = torch.searchsorted(sources, padding.lengths).clamp(min=1)
    x = x.index_select(1, to_device(sources, x.device))
    return x, Padding(lengths, len(sources), x.device)


class Pretrained(AcousticModel):
    """Its `architecture` describes the encoder, and never says where the encoder was found."""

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
        self.encoder = encoder.requires_grad_(False) if config.freeze_encoder else encoder
        self.architecture = stored | {"published": json.dumps(settings)}
        has_head = not config.keep_output_layer
        self.pitch = Pitch(self.frame_samples, rate) if has_head and config.pitch else None
        self.head = RecurrentHead(config, encoder.width) if has_head else None
        self.output = nn.Linear(config.hidden_size if has_head else encoder.width, labels)
        if origin and config.keep_output_layer:
            self._load_output_layer(origin)
        self.uses_cache = False  # only training turns it on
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
        self.encoder.train(mode and not self.config.freeze_encoder)
        return self

    def forward(
        self, waveforms: Tensor, lengths: Tensor, masks: Masks | None = None
    ) -> ModelOutput:
        frames = self.output_frames(waveforms.shape[1])
        padding = Padding(self.output_frames(lengths), frames, self.device)
        keep = _Keep(~masks.bands[:, None], ~masks.frames[..., None]) if masks else _Keep()
        x = self.encode(waveforms, lengths, keep.frames)
        if not self.config.freeze_encoder:  # it has learned to fill in the masked frames
            keep = _Keep(keep.channels)
        if self.head is None:
            return ModelOutput(self.output(x * keep.channels * keep.frames), padding.lengths)
        pitch = self.pitch(to_device(waveforms, x.device), lengths, padding) if self.pitch else None
        states, padding = self.head(x, pitch, padding, keep)
        early_logits = [partial(self._logits, state, padding) for state in states[1:]]
        return ModelOutput(self._logits(states[-1], padding), padding.lengths, early_logits)

    def _logits(self, state: Tensor, padding: Padding) -> Tensor:
        assert self.head is not None
        logits: Tensor = self.output(self.head.at_full_rate(state, padding))
        return logits

    def encode(self, waveforms: Tensor, lengths: Tensor, keep: Tensor | int = 1) -> Tensor:
        """Only a trained encoder is masked by `keep`."""
        if self.uses_cache:
            return self._encode_with_cache(waveforms, lengths)
        if self.encoder.training and waveforms.is_cpu and self._uses_bf16:
            with torch.autocast("cpu", torch.bfloat16):  # a GPU has training.precision for this
                x: Tensor = self.encoder(waveforms, lengths, keep).float()
        else:
            x = self.encoder(waveforms, lengths, 1 if self.config.freeze_encoder else keep)
        return x

    def _encode_with_cache(self, waveforms: Tensor, lengths: Tensor) -> Tensor:
        frames = self.output_frames(waveforms.shape[1])
        batch = torch.zeros(len(lengths), frames * self.encoder.width, dtype=torch.float16)
        for row, outputs in zip(batch, self._cached_outputs(waveforms, lengths), strict=True):
            row[: len(outputs)] = torch.from_numpy(outputs)
        return to_device(batch, self.device).float().view(len(lengths), frames, -1)

    def _cached_outputs(self, waveforms: Tensor, lengths: Tensor) -> list[Outputs]:
        """Clip by clip and in float16, so that a hit and a miss give the same bits."""
        outputs = []
        for waveform, length in zip(waveforms, lengths.tolist(), strict=True):
            key = self._encoder_id + waveform[:length].numpy().tobytes()
            encode = partial(self._encode_clip, waveform[: max(length, 1)], length)
            outputs += self._cache.arrays(key, encode)
        return outputs

    def _encode_clip(self, waveform: Tensor, length: int) -> list[Outputs]:
        extra = padded_length(len(waveform), self.device) - len(waveform)
        clip = to_device(functional.pad(waveform[None], (0, extra)), self.device)
        x = self.encoder.forward_frozen(clip, torch.tensor([length]), self._uses_bf16)
        return [x[:, : self.output_frames(len(waveform))].half().cpu().numpy().ravel()]

    @cached_property
    def _uses_bf16(self) -> bool:
        return self.config.allow_bf16 and has_fast_bf16(self.device)

    @cached_property
    def _cache(self) -> Cache:
        # Every epoch needs every entry, so evicting this run's own would only cause misses.
        config = self.config
        return Cache("encoder", config.cache_gb, _CACHE_IS_FULL, config.cache_dir, evicts_own=False)

    @cached_property
    def _encoder_id(self) -> bytes:
        """A hash of all that a clip's outputs depend on, besides its samples."""
        on_gpu = self.device.type == "cuda"
        processor = torch.cuda.get_device_name() if on_gpu else cpu_capabilities()
        versions = [metadata.version("torch"), metadata.version("transformers"), __version__]
        facts = [
            self.architecture,
            versions,
            torch.get_num_threads(),
            self._uses_bf16,
            _CACHE_VERSION,
        ]
        digest = hashlib.sha256(repr([*facts, self.device.type, processor]).encode())
        for weights in self.encoder.state_dict().values():
            digest.update(weights.cpu().contiguous().numpy().data)
        return digest.digest()

    @property
    def waveform_device(self) -> torch.device:
        """The cache is keyed by the samples, and fetching them back would wait for the device."""
        return torch.device("cpu") if self.uses_cache else self.device

    def output_frames(self, samples: Count) -> Count:
        return self.encoder.output_frames(samples)

    def mask_shape(self, samples: int) -> tuple[int, int, float]:
        frame_seconds = self.frame_samples / self.spect.sample_rate
        return self.encoder.width, self.output_frames(samples), frame_seconds

    def precompute(self, waveforms: Tensor, lengths: Tensor) -> bool:
        if self.uses_cache:
            self._cached_outputs(waveforms, lengths)
        return self.uses_cache and self._cache.takes_more

    def start_training(self) -> None:
        self.uses_cache = self.config.freeze_encoder
        self.train()

    @property
    def audio_variants(self) -> int:
        return self.config.variants if self.config.freeze_encoder else 0

    def constant_module(self) -> str | None:
        return "encoder" if self.config.freeze_encoder else None

    def parameter_groups(self) -> list[ParameterGroup]:
        rest = [p for name, p in self.named_parameters() if not name.startswith("encoder.")]
        scale = self.config.encoder_rate_scale
        return [ParameterGroup(rest), ParameterGroup(list(self.encoder.parameters()), scale)]

    def hidden_matrices(self) -> list[nn.Parameter]:
        """Not the encoder's: weights that were trained with Adam are best tuned with it."""
        return [p for p in self.head.parameters() if p.dim() > 1] if self.head else []

    def why_no_streaming(self) -> str:
        return "its encoder attends to the whole clip. Train with model=unidirectional"

    def describe(self) -> str:
        config, layers = self.config, ", ".join(map(str, self.encoder.outputs))
        head = f"{config.hidden_layers} x {config.hidden_size}" if self.head else "its output layer"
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
    depth = origin.settings[FAMILIES[origin.settings["model_type"]].depth_key]
    return {
        "published": json.dumps(origin.settings),
        "layers": _choose_layers(config, depth),
        "revision": origin.source.revision,
        "language": origin.language,
    }


def _choose_layers(config: PretrainedConfig, depth: int) -> list[int]:
    if any(layer > depth for layer in config.encoder_layers):
        config.refuse("encoder_layers", f"{config.encoder} has {depth} layers")
    if config.encoder_layers:
        return sorted(set(config.encoder_layers))
    if config.keep_output_layer or not config.freeze_encoder:
        return [depth]
    # The last layer suits a language that the encoder knows, and a middle one any other.
    return sorted({max(1, round(depth * 0.6)), depth})
