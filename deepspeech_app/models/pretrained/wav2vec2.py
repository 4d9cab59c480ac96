"""The wav2vec2 family of encoders. transformers' own `forward` normalises over the padding."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from deepspeech_app.models.features import Count
from deepspeech_app.models.padding import Padding
from deepspeech_app.models.pretrained.encoder import Encoder, attention_bias, frames_within
from deepspeech_app.models.pretrained.published import Published


class Wav2Vec2Encoder(Encoder):
    """Convolutions over the waveform, and a transformer. Also HuBERT, WavLM, XLS-R and MMS."""

    depth_key = "num_hidden_layers"

    def __init__(
        self, settings: dict[str, Any], outputs: list[int], origin: Published | None
    ) -> None:
        """With no `origin`, the caller loads the weights."""
        # Without its own masking, the model has no mask embedding to load.
        super().__init__(settings | {"mask_time_prob": 0.0, "mask_feature_prob": 0.0}, outputs)
        config = self.settings
        model = self._published_network(origin)
        # The convolutions stay frozen, as in the published fine-tuning recipes.
        self.convs = model.feature_extractor.conv_layers.requires_grad_(False)
        self.projection = model.feature_projection
        self.positions = model.encoder.pos_conv_embed
        self.layers = model.encoder.layers[: max(outputs)]
        self.dropout = model.encoder.dropout
        is_pre_norm = config.do_stable_layer_norm
        norm = model.encoder.layer_norm
        self.first_norm = nn.Identity() if is_pre_norm else norm
        self.last_norm = norm if is_pre_norm and max(outputs) == self.depth else nn.Identity()
        self.frame_samples = int(np.prod(config.conv_stride))
        strides = np.cumprod([1, *config.conv_stride[:-1]])
        self.receptive_field = 1 + int(strides @ (np.array(config.conv_kernel) - 1))

    def output_frames(self, samples: Count) -> Count:
        return frames_within(samples, self.receptive_field, self.frame_samples)

    def hidden_states(self, waveforms: Tensor, lengths: Tensor, keep: Any) -> Iterator[Tensor]:
        x = self.projection(self._convolve(waveforms, lengths))
        x = x[0] if isinstance(x, tuple) else x
        padding = Padding(self.output_frames(lengths), x.shape[1], x.device)
        x = padding.zero(x * keep)
        x = self.dropout(self.first_norm(x + self._positions(x, padding)))
        position_bias = None  # WavLM's first layer makes it for the others
        for layer in self.layers:
            if self.settings.model_type == "wavlm":
                x, position_bias = self._run(layer, x, padding.real, position_bias)
            else:
                x = self._run(layer, x, attention_bias(padding.real[:, None]))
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
    x = x.float()
    count = padding.real.sum(1).clamp(min=1)[:, None, None]
    centred = padding.zero(x - padding.zero(x).sum(1, keepdim=True) / count)
    return centred * (centred.square().sum(1, keepdim=True) / count + epsilon).rsqrt()
