"""The network's first module: waveforms in, normalised spectrograms out."""

from typing import NamedTuple, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from deepspeech_app.config.model import Features, Normalization, SpectConfig
from deepspeech_app.models.padding import Padding
from deepspeech_app.tensors import to_device

Count = TypeVar("Count", int, Tensor, NDArray[np.int64])

_POWER_FLOOR = 1e-7  # just above the quantisation noise of 16-bit audio, in one band
_MIN_DEVIATION = 1e-3  # digital silence has none
_SPEECH_RANGE = 6.0  # nats: speech is within 26 dB of the loudest frame
_DYNAMIC_RANGE = 16.0  # nats: 70 dB
CAUSAL_FRAMES = 300
_CAUSAL_VARIANCE_FLOOR = 0.1
_PRIOR_FRAMES = 30  # in a clip of one word, a band's mean is mostly the word, and not the channel


class Masks(NamedTuple):
    """SpecAugment's masks. True means masked."""

    bands: Tensor  # [batch, bands]
    frames: Tensor  # [batch, frames]


def feature_frames(spect: SpectConfig, samples: Count) -> Count:
    """Frames in a clip. They are centred on the hops, so even an empty clip has one."""
    # An odd window needs one more sample. There is no `if`, since `samples` may be an array.
    centre = (samples > 0) * (spect.window_samples % 2)
    frames: Count = (samples - centre) // spect.hop_samples + 1
    return frames


def strided(size: Count, stride: int) -> Count:
    """The size after a convolution with an odd kernel, padded by half of it."""
    return (size + stride - 1) // stride


class PowerSpectrum(nn.Module):
    """The power in each frequency bin of each frame."""

    window: Tensor

    def __init__(self, spect: SpectConfig) -> None:
        super().__init__()
        self.spect = spect
        window = getattr(torch, f"{spect.window}_window")(spect.window_samples, periodic=True)
        self.register_buffer("window", window, persistent=False)

    def forward(self, waveforms: Tensor, lengths: Tensor) -> Tensor:
        """[batch, samples] to [batch, frames, frequency bins]."""
        size = self.spect.window_samples
        hop = self.spect.hop_samples
        padded = _reflect(waveforms, lengths, size // 2)
        if torch.onnx.is_in_onnx_export():  # which has no complex numbers
            basis = np.fft.rfft(np.eye(size)).T
            kernels = torch.from_numpy(np.vstack([basis.real, basis.imag])) * self.window
            parts = functional.conv1d(padded[:, None], kernels.float()[:, None], stride=hop)
            real, imaginary = parts.transpose(1, 2).split(size // 2 + 1, dim=2)
        else:
            spectra = torch.fft.rfft(padded.unfold(1, size, hop) * self.window)
            real = spectra.real
            imaginary = spectra.imag
        power: Tensor = real.square() + imaginary.square()
        return power


class Spectrogram(nn.Module):
    """The features that `data.spect` asks for, normalised, and then masked."""

    mel: Tensor | None

    def __init__(self, spect: SpectConfig, normalization: Normalization) -> None:
        super().__init__()
        self.spect = spect
        self.normalization = normalization
        self.power = PowerSpectrum(spect)
        mel = mel_filters(spect) if spect.features is Features.log_mel else None
        self.register_buffer("mel", mel, persistent=False)

    def forward(
        self, waveforms: Tensor, lengths: Tensor, masks: Masks | None = None
    ) -> tuple[Tensor, Padding]:
        """[batch, samples] to [batch, frames, bands], with zeros in the padding."""
        frames = feature_frames(self.spect, waveforms.shape[1])
        padding = Padding(feature_frames(self.spect, lengths), frames, waveforms.device)
        with torch.autocast(waveforms.device.type, enabled=False):  # powers overflow 16 bits
            is_raw = self.spect.features is Features.raw
            x = waveforms[..., None] if is_raw else self._log_spectra(waveforms, lengths)
            if self.normalization is Normalization.none:
                x = padding.zero(x)
            elif self.normalization is Normalization.causal:
                x = padding.zero(_normalise_causally(x))
            elif self.normalization is Normalization.speech and self.mel is not None:
                x = _normalise_by_speech(x, padding)
            else:
                x = _normalise(x, padding, self.normalization is Normalization.per_band)
        if masks is not None:
            x = x * ~(masks.bands[:, None, :] | masks.frames[:, :, None])
        return x, padding

    def _log_spectra(self, waveforms: Tensor, lengths: Tensor) -> Tensor:
        power: Tensor = self.power(waveforms, lengths)
        if self.mel is None:
            return power.sqrt().log1p()
        return (power @ self.mel + _POWER_FLOOR).log()


def _reflect(waveforms: Tensor, lengths: Tensor, margin: int) -> Tensor:
    """Mirror `margin` samples at both ends of each clip: at its own end, not the batch's."""
    last = (lengths[:, None] - 1).clamp(min=0)
    steps = torch.arange(1, margin + 1)
    sources = torch.cat([steps.flip(0).minimum(last), (last - steps).clamp(min=0)], 1)
    targets = torch.cat([torch.zeros_like(last) + steps - 1, last + margin + steps], 1)
    mirrored = waveforms.gather(1, to_device(sources, waveforms.device))
    padded = functional.pad(waveforms, (margin, margin))
    return padded.scatter_(1, to_device(targets, waveforms.device), mirrored)


def _normalise(x: Tensor, padding: Padding, per_band: bool) -> Tensor:
    """Standardise each clip by its real frames, as a whole or band by band."""
    over = (1,) if per_band else (1, 2)
    count = padding.real.sum(1)[:, None, None] * (1 if per_band else x.shape[2])
    x = x - x[:, :1, :1]  # silence becomes exact zeros, rather than magnified rounding errors
    centred = padding.zero(x - padding.zero(x).sum(over, keepdim=True) / count)
    variance = centred.square().sum(over, keepdim=True) / (count - 1).clamp(min=1)
    return centred / variance.sqrt().clamp(min=_MIN_DEVIATION)


def _normalise_by_speech(x: Tensor, padding: Padding) -> Tensor:
    """Normalise log-mel features by the loud frames alone, so that silence changes nothing.

    Each band loses its mean, which takes out much of the microphone and the room.
    """
    loudness = torch.where(padding.real, x.logsumexp(2), -100)[..., None]
    peak = loudness.amax(1, keepdim=True)
    x = (x - peak).clamp(min=-_DYNAMIC_RANGE)  # digital silence then looks like faint noise
    weights = (loudness - peak + _SPEECH_RANGE).clamp(0, 1)
    count = weights.sum((1, 2), keepdim=True) * x.shape[2]
    centred = x - (weights * x).sum((1, 2), keepdim=True) / count
    frames = weights.sum(1, keepdim=True) + _PRIOR_FRAMES
    centred = centred - (weights * centred).sum(1, keepdim=True) / frames
    variance = (weights * centred.square()).sum((1, 2), keepdim=True) / count
    return padding.zero(centred / variance.sqrt().clamp(min=1))


def _normalise_causally(x: Tensor) -> Tensor:
    """Normalise each frame by the mean and standard deviation of the last CAUSAL_FRAMES."""
    moments = torch.stack([torch.ones_like(x[:, :, 0]), x.mean(2), x.square().mean(2)], dim=1)
    moments = functional.pad(moments, (CAUSAL_FRAMES - 1, 0))
    recent = functional.avg_pool1d(moments, CAUSAL_FRAMES, 1)
    share = recent[:, 0]  # of the window, which at first reaches back before the clip
    mean = recent[:, 1] / share
    square = recent[:, 2] / share
    variance = (square - mean.square()).clamp(min=0) + _CAUSAL_VARIANCE_FLOOR
    return (x - mean[..., None]) / variance.sqrt()[..., None]


def mel_filters(spect: SpectConfig) -> Tensor:
    """[frequency bins, bands]: triangles spaced evenly on the mel scale, up to half the rate."""
    bins = torch.fft.rfftfreq(spect.window_samples, 1 / spect.sample_rate, dtype=torch.float64)
    top = np.log1p(spect.sample_rate / 2 / 700)
    edges = 700 * torch.linspace(0, top, spect.mel_bands + 2, dtype=torch.float64).expm1()
    centres = edges[1:-1]
    # No slope is narrower than a bin, or the lowest bands would fall between bins and be empty.
    rise = (centres - edges[:-2]).clamp(min=float(bins[1]))
    fall = (edges[2:] - centres).clamp(min=float(bins[1]))
    distance = bins[:, None] - centres
    filters: Tensor = 1 - torch.maximum(-distance / rise, distance / fall)
    return filters.clamp(min=0).float()
