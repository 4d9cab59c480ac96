"""Whisper's encoder, on clips of any length. transformers' own `forward` needs 30 s."""

import importlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from deepspeech_app.config.model import SpectConfig, Window
from deepspeech_app.models.features import Count, PowerSpectrum, feature_frames
from deepspeech_app.models.padding import Padding
from deepspeech_app.models.pretrained import hub
from deepspeech_app.models.pretrained.encoder import Encoder, attention_bias
from deepspeech_app.models.pretrained.published import Published


class WhisperEncoder(Encoder):
    """Log-mel bands, two convolutions and a transformer."""

    depth_key = "encoder_layers"
    frame_samples = 320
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
        self.conv1 = model.conv1
        self.conv2 = model.conv2
        self.layers = model.layers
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
        time = torch.arange(x.shape[1], device=x.device)
        limit = self.settings.max_source_positions
        real = Padding(self.output_frames(lengths), x.shape[1], x.device).real
        bias = attention_bias(real[:, None] & (time[:, None] // limit == time // limit))
        x = x * keep + self.get_buffer("positions")[time % limit]
        for layer in self.layers:
            x = self._run(layer, x, bias)
            yield self.norm(x) if layer is self.layers[-1] else x
