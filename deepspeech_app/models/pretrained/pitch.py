"""Pitch features for tonal languages, which an encoder trained on other languages has no use for.

The pitch is the peak of a frame's autocorrelation, relative to the clip's mean. Every step is
continuous, so rounding cannot flip a decision, and an exported model agrees with torch.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from deepspeech_app.models.padding import Padding

PITCH_FEATURES = 16

_RATE = 16_000  # at which the sizes below are counted in samples
_WINDOW = 640
_FFT_SIZE = 1024
_BINS = np.arange(3, 96)  # 50 to 1500 Hz
_LAGS = np.arange(40, 267)  # 400 down to 60 Hz
_OCTAVE_COST = 0.06  # favours a period over its multiples, which correlate as well


class Pitch(nn.Module):
    """Gives each frame's relative pitch, and how periodic it is."""

    dft: Tensor
    cosines: Tensor
    octaves: Tensor

    def __init__(self, hop: int, sample_rate: int = _RATE) -> None:
        super().__init__()
        scale = sample_rate / _RATE
        self.hop = hop
        self.size = 2 * round(_WINDOW * scale / 2)
        phases = np.outer(_BINS, np.arange(self.size)) / (_FFT_SIZE * scale)
        basis = np.exp(2j * np.pi * phases) * np.hanning(self.size + 1)[:-1] / scale
        window = np.hanning(_WINDOW + 1)[:-1]
        taper = np.correlate(window, window, "full")[_WINDOW - 1 + _LAGS] / (window @ window)
        constants = {
            "dft": np.vstack([basis.real, basis.imag])[:, None],
            "cosines": np.cos(2 * np.pi * np.outer(_BINS, _LAGS) / _FFT_SIZE) / taper.clip(min=0.5),
            "octaves": -np.log2(_LAGS / _LAGS[0]),
        }
        for name, values in constants.items():
            self.register_buffer(name, torch.from_numpy(values).float(), persistent=False)

    def forward(self, waveforms: Tensor, lengths: Tensor, padding: Padding) -> Tensor:
        """[batch, samples] to [batch, frames, PITCH_FEATURES], with zeros in the padding."""
        with torch.autocast(waveforms.device.type, enabled=False):
            x = Padding(lengths, waveforms.shape[1], waveforms.device).zero(waveforms)
            x = functional.pad(x[:, None], (self.size // 2, self.size // 2))
            parts = functional.conv1d(x, self.dft, stride=self.hop)[..., : padding.frames]
            real, imaginary = padding.zero(parts.transpose(1, 2)).split(len(_BINS), dim=2)
            magnitudes = (real.square() + imaginary.square()).sqrt()
            energy = magnitudes.sum(2, keepdim=True) + 1e-3
            scores = magnitudes @ self.cosines / energy + _OCTAVE_COST * self.octaves
            pitch = (100 * scores).softmax(2) @ self.octaves[:, None]  # a soft argmax
            periodicity = scores.amax(2, keepdim=True)
        loudness = (energy / energy.amax(1, keepdim=True)).log()
        voicing = (4 * periodicity - 1).clamp(0, 1) * (loudness + 3.5).clamp(0, 1)
        mean = _weighted_mean(pitch, voicing)
        is_typical = (3.5 - 5 * (pitch - mean).abs()).clamp(0, 1)  # and not an octave error
        relative = 4 * (pitch - _weighted_mean(pitch, voicing * is_typical))
        centres = torch.linspace(-3, 3, PITCH_FEATURES - 3, device=pitch.device)
        bumps = 3 * (-2 * (relative - centres).square()).exp()
        voiced = torch.cat([bumps, 2 * relative.clamp(-3, 3), 2 * torch.ones_like(pitch)], dim=2)
        return padding.zero(torch.cat([voicing * voiced, 2 * periodicity], dim=2))


def _weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    return (values * weights).sum(1, keepdim=True) / (weights.sum(1, keepdim=True) + 1e-3)
