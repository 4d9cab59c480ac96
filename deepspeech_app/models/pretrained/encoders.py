"""The Whisper and wav2vec2 families of encoders, run so that padding changes no output.

transformers supplies the layers and the weights. Its own `forward` methods are not used: Whisper's
needs 30 s of input, and wav2vec2's normalises over the padding.
"""

import copy
import importlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from deepspeech_app.config.model import SpectConfig, Window
from deepspeech_app.models.features import Count, PowerSpectrum, feature_frames
from deepspeech_app.models.frozen_linear import frozen_linear
from deepspeech_app.models.padding import Padding
from deepspeech_app.models.pretrained import hub
from deepspeech_app.models.pretrained.published import Published


class Encoder(nn.Module, ABC):
    """Gives the outputs of chosen layers, side by side. The layers above those are not built."""

    depth_key: str  # in the published config
    frame_samples: int
    layers: Any
    recomputes_activations = False
    published_output: tuple[Tensor, Tensor]  # a CTC model's weight and bias, if it was just loaded

    def __init__(self, settings: dict[str, Any], outputs: list[int]) -> None:
        """`settings` must come from `network_settings`, which leaves out the unsafe ones."""
        super().__init__()
        self.outputs, self.depth = outputs, settings[self.depth_key]
        settings = settings | {self.depth_key: max(outputs)}
        if settings["model_type"] != "wavlm":  # its attention has only one implementation
            settings["attn_implementation"] = "sdpa"
        self.settings = hub.transformers().AutoConfig.for_model(**settings)
        self._prepared: dict[torch.dtype, dict[nn.Linear, Callable[[Tensor], Tensor]]] = {}
        self.width = self.settings.hidden_size * len(outputs)

    @abstractmethod
    def output_frames(self, samples: Count) -> Count: ...

    @abstractmethod
    def hidden_states(self, waveforms: Tensor, lengths: Tensor, keep: Any) -> Iterator[Tensor]:
        """Each layer's output. `keep` is 1, or zero at the frames that SpecAugment masks."""

    def forward(self, waveforms: Tensor, lengths: Tensor, keep: Tensor | int = 1) -> Tensor:
        """[batch, samples] to [batch, frames, width]."""
        states = enumerate(self.hidden_states(waveforms, lengths, keep), 1)
        return torch.cat([x for number, x in states if number in self.outputs], dim=2)

    def _run(self, layer: nn.Module, *inputs: Tensor | None) -> Any:
        if self.recomputes_activations and torch.is_grad_enabled():
            return checkpoint(layer, *inputs, use_reentrant=False)
        return layer(*inputs)

    @torch.no_grad()
    def forward_frozen(self, waveforms: Tensor, lengths: Tensor, bf16: bool) -> Tensor:
        """With weights that are prepared once. The sums between the layers stay in fp32."""
        dtype = torch.bfloat16 if bf16 else torch.float32
        if dtype not in self._prepared:
            linears = [each for each in self.layers.modules() if isinstance(each, nn.Linear)]
            self._prepared[dtype] = {layer: frozen_linear(layer, dtype) for layer in linears}
        try:
            for layer, forward in self._prepared[dtype].items():
                vars(layer)["forward"] = forward
            with torch.autocast(waveforms.device.type, torch.bfloat16, enabled=bf16):
                x: Tensor = self(waveforms, lengths)
            return x
        finally:
            for layer in self._prepared[dtype]:
                vars(layer).pop("forward", None)


def _attention_bias(allowed: Tensor) -> Tensor:
    """[batch, queries, keys] to what attention adds to its scores."""
    return torch.where(allowed, 0.0, -1e4)[:, None]


class WhisperEncoder(Encoder):
    depth_key, frame_samples = "encoder_layers", 320
    mel: Tensor

    def __init__(
        self, settings: dict[str, Any], outputs: list[int], origin: Published | None
    ) -> None:
        """With no `origin`, the caller loads the weights."""
        super().__init__(settings, outputs)
        cls = importlib.import_module("transformers.models.whisper.modeling_whisper").WhisperEncoder
        if origin:
            renames = {r"^(model\.)?encoder\.": ""}
            model = origin.source.load_weights(cls, self.settings, key_mapping=renames)
        else:
            model = cls(self.settings)
        self.conv1, self.conv2, self.layers = model.conv1, model.conv2, model.layers
        self.register_buffer("positions", model.embed_positions.weight.detach())
        self.norm = model.layer_norm if max(outputs) == self.depth else nn.Identity()
        self.power = PowerSpectrum(SpectConfig(window_size=0.025, window=Window.hann))
        extractor = hub.transformers().WhisperFeatureExtractor(self.settings.num_mel_bins)
        self.register_buffer("mel", torch.from_numpy(extractor.mel_filters).float(), False)

    def output_frames(self, samples: Count) -> Count:
        return (feature_frames(self.power.spect, samples) + 1) // 2

    def hidden_states(self, waveforms: Tensor, lengths: Tensor, keep: Any) -> Iterator[Tensor]:
        with torch.autocast(waveforms.device.type, enabled=False):  # powers overflow 16 bits
            x = (self.power(waveforms, lengths) @ self.mel).clamp(min=1e-10).log10()
        padding = Padding(feature_frames(self.power.spect, lengths), x.shape[1], x.device)
        peak = torch.where(padding.real[..., None], x, -10).amax((1, 2), keepdim=True)
        x = padding.zero((x.maximum(peak - 8) + 4) / 4)
        x = padding.zero(functional.gelu(self.conv1(x.transpose(1, 2))).transpose(1, 2))
        x = functional.gelu(self.conv2(x.transpose(1, 2))).transpose(1, 2)
        # Positions end at 30 s, so a longer clip is encoded as separate blocks of that length.
        time, limit = torch.arange(x.shape[1], device=x.device), self.settings.max_source_positions
        real = Padding(self.output_frames(lengths), x.shape[1], x.device).real
        bias = _attention_bias(real[:, None] & (time[:, None] // limit == time // limit))
        x = x * keep + self.get_buffer("positions")[time % limit]
        for layer in self.layers:
            x = self._run(layer, x, bias)
            yield self.norm(x) if layer is self.layers[-1] else x


class Wav2Vec2Encoder(Encoder):
    """Also HuBERT, WavLM, XLS-R and MMS."""

    depth_key = "num_hidden_layers"

    def __init__(
        self, settings: dict[str, Any], outputs: list[int], origin: Published | None
    ) -> None:
        """With no `origin`, the caller loads the weights."""
        # Without its own masking, the model has no mask embedding to load.
        super().__init__(settings | {"mask_time_prob": 0.0, "mask_feature_prob": 0.0}, outputs)
        config = self.settings
        model = self._load(origin) if origin else hub.transformers().AutoModel.from_config(config)
        # The convolutions stay frozen, as in the published fine-tuning recipes.
        self.convs = model.feature_extractor.conv_layers.requires_grad_(False)
        self.projection, self.positions = model.feature_projection, model.encoder.pos_conv_embed
        self.layers, self.dropout = model.encoder.layers[: max(outputs)], model.encoder.dropout
        is_pre_norm, norm = config.do_stable_layer_norm, model.encoder.layer_norm
        self.first_norm = nn.Identity() if is_pre_norm else norm
        self.last_norm = norm if is_pre_norm and max(outputs) == self.depth else nn.Identity()
        self.frame_samples = int(np.prod(config.conv_stride))
        strides = np.cumprod([1, *config.conv_stride[:-1]])
        self.receptive_field = 1 + int(strides @ (np.array(config.conv_kernel) - 1))

    def _load(self, origin: Published) -> Any:
        """The published network, without its output layer, which is kept aside."""
        library, config = hub.transformers(), copy.deepcopy(self.settings)
        if not origin.has_ctc_layer:
            return origin.source.load_weights(library.AutoModel, config)
        if origin.uses_adapter:  # its file is refused unless every layer is there
            config.num_hidden_layers = self.depth
        whole = origin.source.load_weights(library.AutoModelForCTC, config)
        if origin.uses_adapter:
            origin.source.load_adapter(whole, str(origin.language))
        self.published_output = whole.lm_head.weight.detach(), whole.lm_head.bias.detach()
        return whole.base_model

    def output_frames(self, samples: Count) -> Count:
        extra = samples - self.receptive_field
        frames: Count = extra * (extra > 0) // self.frame_samples + 1
        return frames

    def hidden_states(self, waveforms: Tensor, lengths: Tensor, keep: Any) -> Iterator[Tensor]:
        x = self.projection(self._convolve(waveforms, lengths))
        x = x[0] if isinstance(x, tuple) else x
        padding = Padding(self.output_frames(lengths), x.shape[1], x.device)
        x = padding.zero(x * keep)
        x, position_bias = self.dropout(self.first_norm(x + self._positions(x, padding))), None
        for layer in self.layers:
            if self.settings.model_type == "wavlm":
                x, position_bias = self._run(layer, x, padding.real, position_bias)
            else:
                x = self._run(layer, x, _attention_bias(padding.real[:, None]))
            yield self.last_norm(x) if layer is self.layers[-1] else x

    def _positions(self, x: Tensor, padding: Padding) -> Tensor:
        """In fp32 on a CPU: with AMX, torch 2.13 gets some grouped bfloat16 convolutions wrong."""
        block = self.positions
        with torch.autocast("cpu", enabled=False):
            x = x.float() if x.is_cpu else x
            if getattr(block, "batch_norm", None):  # some HuBERTs have it, and it fills the padding
                x = padding.zero(block.batch_norm(x.transpose(1, 2)).transpose(1, 2))
            positions: Tensor = block.activation(block.padding(block.conv(x.transpose(1, 2))))
        return positions.transpose(1, 2)

    def _convolve(self, waveforms: Tensor, lengths: Tensor) -> Tensor:
        padding = Padding(lengths, waveforms.shape[1], waveforms.device)
        x = padding.zero(waveforms[..., None])
        if self.settings.do_normalize:
            x = _standardise(x, padding, 1e-7)
        # A clip that is shorter than the receptive field still gives one frame.
        x = functional.pad(x.transpose(1, 2), (0, self.receptive_field))
        lengths = lengths.clamp(min=self.receptive_field)
        x = x[..., : lengths.max().clamp(min=waveforms.shape[1])]
        for block in self.convs:
            if isinstance(norm := getattr(block, "layer_norm", None), nn.GroupNorm):
                x = block.conv(x).transpose(1, 2)  # only the first block has one
                frames = (lengths - block.conv.kernel_size[0]) // block.conv.stride[0] + 1
                x = _standardise(x, Padding(frames, x.shape[1], x.device), norm.eps)
                x = block.activation(x * norm.weight + norm.bias).transpose(1, 2)
            else:
                x = block(x)
        return x.transpose(1, 2)


def _standardise(x: Tensor, padding: Padding, epsilon: float) -> Tensor:
    """Give each channel of [batch, frames, channels] zero mean and unit variance over time."""
    x, count = x.float(), padding.real.sum(1).clamp(min=1)[:, None, None]
    centred = padding.zero(x - padding.zero(x).sum(1, keepdim=True) / count)
    return centred * (centred.square().sum(1, keepdim=True) / count + epsilon).rsqrt()


FAMILIES: dict[str, type[WhisperEncoder] | type[Wav2Vec2Encoder]] = {
    "whisper": WhisperEncoder,
    **dict.fromkeys(("wav2vec2", "hubert", "wavlm"), Wav2Vec2Encoder),
}
