"""Arrays of samples: converting them to mono floats, and resampling them."""

from typing import Any

import numpy as np
import soxr
from numpy.typing import NDArray

from deepspeech_app.errors import AudioError

Samples = NDArray[np.float32]

_MAX_CHANNELS = 8


def as_samples(audio: Any) -> Samples:
    """Accepts an array or tensor of floats or integer PCM, with channels on either axis."""
    array = np.asarray(audio.detach().cpu() if hasattr(audio, "detach") else audio)
    if array.dtype in (np.int16, np.int32):
        array = array / (np.iinfo(array.dtype).max + 1)
    if array.ndim == 2 and array.shape[1] > _MAX_CHANNELS:
        array = array.T
    is_shaped = array.ndim == 1 or (array.ndim == 2 and 0 < array.shape[1] <= _MAX_CHANNELS)
    if not is_shaped or array.dtype.kind != "f" or not np.isfinite(array).all():
        raise AudioError(
            "Audio must be finite floats, int16 or int32, shaped [samples] or "
            f"[samples, channels]; this is {array.dtype} {list(array.shape)}."
        )
    return to_mono(array.astype(np.float32))


def to_mono(samples: Samples, channel: int | None = None) -> Samples:
    """One channel of [samples, channels], or by default their mean."""
    if samples.ndim == 1:
        return samples
    return np.asarray(samples.mean(axis=1)) if channel is None else samples[:, channel].copy()


def resample(samples: Samples, rate: float, target_rate: float, quality: str = "HQ") -> Samples:
    if rate == target_rate or not len(samples):
        return samples
    return np.asarray(soxr.resample(samples, rate, target_rate, quality))


class Resampler:
    """Resamples audio that arrives in blocks."""

    def __init__(self, rate: int, target_rate: int) -> None:
        self._stream = soxr.ResampleStream(rate, target_rate, 1) if rate != target_rate else None

    def feed(self, samples: Samples, last: bool = False) -> Samples:
        return np.asarray(self._stream.resample_chunk(samples, last)) if self._stream else samples

    def finish(self) -> Samples:
        return self.feed(np.zeros(0, np.float32), last=True)
