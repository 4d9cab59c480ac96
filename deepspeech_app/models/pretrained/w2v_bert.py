"""The w2v-BERT 2.0 encoder: Kaldi's filter banks and a Conformer.

transformers' own attention looks up a [frames, frames, 64] table of distances, which takes 576 MB
for 30 s. So the layers are run here, on its weights.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from deepspeech_app.models.features import Count
from deepspeech_app.models.padding import Padding
from deepspeech_app.models.pretrained import hub
from deepspeech_app.models.pretrained.depthwise import depthwise
from deepspeech_app.models.pretrained.encoder import Encoder, attention_bias, frames_within
from deepspeech_app.models.pretrained.published import Published

_WINDOW = 400
_HOP = 160
_FFT_SIZE = 512
_SHORTEST = _WINDOW + _HOP  # samples that give one pair of windows
_PRE_EMPHASIS = 0.97
_SAMPLE_SCALE = 2**15  # Kaldi reads 16-bit integers


class FilterBanks(nn.Module):
    """Log-mel bands, each standardised over the clip, with two windows to a frame."""

    dft: Tensor
    mel: Tensor

    def __init__(self, bands: int) -> None:
        super().__init__()
        extractor = hub.transformers().SeamlessM4TFeatureExtractor(bands, num_mel_bins=bands)
        # Removing the mean, pre-emphasis, the taper and the FFT are all linear: one matrix.
        centred = np.eye(_WINDOW) - 1 / _WINDOW
        previous = np.hstack([centred[:, :1], centred[:, :-1]])
        tapered = (centred - _PRE_EMPHASIS * previous) * extractor.window
        spectra = np.fft.rfft(_SAMPLE_SCALE * tapered, _FFT_SIZE)
        constants = {"dft": np.hstack([spectra.real, spectra.imag]), "mel": extractor.mel_filters}
        for name, values in constants.items():
            self.register_buffer(name, torch.from_numpy(values).float(), persistent=False)

    def forward(self, waveforms: Tensor, lengths: Tensor) -> Tensor:
        """[batch, samples] to [batch, frames, 2 * bands]."""
        device = waveforms.device
        frames = frames_within(waveforms.shape[1], _SHORTEST, 2 * _HOP)
        windows = 2 * frames + 1  # an odd last one counts towards the mean, and is then dropped
        x = Padding(lengths, waveforms.shape[1], device).zero(waveforms)
        x = functional.pad(x, (0, _SHORTEST + _HOP))
        starts = _HOP * torch.arange(windows, device=device)
        x = x[:, starts[:, None] + torch.arange(_WINDOW, device=device)]
        real, imaginary = (x @ self.dft).split(len(self.mel), dim=2)
        power = (real.square() + imaginary.square()) @ self.mel
        x = power.clamp(min=torch.finfo(torch.float32).eps).log()

        padding = Padding(frames_within(lengths, _WINDOW, _HOP).clamp(min=2), windows, device)
        count = padding.real.sum(1)[:, None, None]
        x = x - x[:, :1]  # silence becomes exact zeros, rather than magnified rounding errors
        x = padding.zero(x - padding.zero(x).sum(1, keepdim=True) / count)
        x = x * (x.square().sum(1, keepdim=True) / (count - 1) + 1e-7).rsqrt()
        return torch.cat([x[:, :-1:2], x[:, 1::2]], dim=2)


class ConformerLayer(nn.Module):
    """One of transformers' layers, with its parts under their published names."""

    ffn1_layer_norm: nn.Module
    ffn1: nn.Module
    self_attn_layer_norm: nn.Module
    self_attn: Any
    self_attn_dropout: nn.Module
    conv_module: Any
    ffn2_layer_norm: nn.Module
    ffn2: nn.Module
    final_layer_norm: nn.Module

    def __init__(self, published: nn.Module) -> None:
        super().__init__()
        for name, part in published.named_children():
            self.add_module(name, part)
        block = self.conv_module
        block.pointwise_conv1 = _as_linear(block.pointwise_conv1)
        block.pointwise_conv2 = _as_linear(block.pointwise_conv2)

    def forward(self, x: Tensor, bias: Tensor) -> Tensor:
        """[batch, frames, width] to the same. `bias` keeps attention away from the padding."""
        x = x.add(self.ffn1(self.ffn1_layer_norm(x)), alpha=0.5)
        x = x + self.self_attn_dropout(self._attend(self.self_attn_layer_norm(x), bias))
        x = x + self._convolve(x)
        x = x.add(self.ffn2(self.ffn2_layer_norm(x)), alpha=0.5)
        output: Tensor = self.final_layer_norm(x)
        return output

    def _attend(self, x: Tensor, bias: Tensor) -> Tensor:
        block = self.self_attn
        batch, frames, width = x.shape
        query, key, value = (
            linear(x).view(batch, frames, block.num_heads, block.head_size).transpose(1, 2)
            for linear in (block.linear_q, block.linear_k, block.linear_v)
        )
        bias = self._distance_scores(query) + bias.to(query.dtype)
        dropout = block.dropout.p if self.training else 0.0
        mixed = functional.scaled_dot_product_attention(query, key, value, bias, dropout)
        output: Tensor = block.linear_out(mixed.transpose(1, 2).reshape(batch, frames, width))
        return output

    def _distance_scores(self, query: Tensor) -> Tensor:
        """What each query makes of its distance to each key: [batch, heads, queries, keys]."""
        block = self.self_attn
        batch, heads, frames, size = query.shape
        left = block.left_max_position_embeddings
        distances = torch.arange(-frames, frames, device=query.device)
        rows = distances.clamp(-left, block.right_max_position_embeddings) + left
        by_distance = query @ (block.distance_embedding(rows).T * size**-0.5)
        # Reading it in rows that are one shorter shifts each query's scores by its position. A
        # gather would do that too, but on a GPU its gradient is either slow or not repeatable.
        shifted = by_distance.flatten(2)[..., frames:]
        scores: Tensor = shifted.view(batch, heads, frames, 2 * frames - 1)[..., :frames]
        return scores

    def _convolve(self, x: Tensor) -> Tensor:
        """The convolution looks only back, so the padding reaches no real frame."""
        block = self.conv_module
        x = functional.glu(block.pointwise_conv1(block.layer_norm(x)))
        x = depthwise(x, block.depthwise_conv.weight, ahead=0)
        x = block.activation(block.depthwise_layer_norm(x))
        output: Tensor = block.dropout(block.pointwise_conv2(x))
        return output


def _as_linear(pointwise: nn.Conv1d) -> nn.Linear:
    """The same weights as a linear layer, which can be packed and quantised like the others."""
    linear = nn.Linear(pointwise.in_channels, pointwise.out_channels, bias=False, device="meta")
    linear.weight = nn.Parameter(pointwise.weight.detach()[..., 0])
    return linear


class W2vBertEncoder(Encoder):
    """Filter banks, a projection and Conformer layers."""

    depth_key = "num_hidden_layers"
    useful_depth = 2 / 3  # above layer 16, the probes of three languages got much worse
    usual_depths = (0.6,)
    frame_samples = 2 * _HOP

    def __init__(
        self, settings: dict[str, Any], outputs: list[int], origin: Published | None
    ) -> None:
        """With no `origin`, the caller loads the weights."""
        # Without its own masking, the model has no mask embedding to load.
        super().__init__(settings | {"mask_time_prob": 0.0, "mask_feature_prob": 0.0}, outputs)
        model = self._published_network(origin)
        self.filter_banks = FilterBanks(self.settings.feature_projection_input_dim // 2)
        self.projection = model.feature_projection
        self.dropout = model.encoder.dropout
        self.layers = nn.ModuleList(map(ConformerLayer, model.encoder.layers))

    def output_frames(self, samples: Count) -> Count:
        return frames_within(samples, _SHORTEST, self.frame_samples)

    def hidden_states(self, waveforms: Tensor, lengths: Tensor, keep: Any) -> Iterator[Tensor]:
        with torch.autocast(waveforms.device.type, enabled=False):  # powers overflow 16 bits
            x = self.filter_banks(waveforms, lengths)
        x, _ = self.projection(x)
        x = self.dropout(x.float() * keep)
        real = Padding(self.output_frames(lengths), x.shape[1], x.device).real
        bias = attention_bias(real[:, None])
        for layer in self.layers:
            x = self._run(layer, x, bias)
            yield x
