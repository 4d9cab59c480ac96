"""Arrays of samples: converting them to mono floats, cutting them, and resampling them."""

from collections.abc import Generator
from contextlib import closing
from typing import Any

import numpy as np
import soxr
from numpy.typing import NDArray

from deepspeech_app.errors import AudioError

Samples = NDArray[np.float32]
Blocks = Generator[tuple[Samples, int], None, Any]  # samples, and their rate

BLOCK_SAMPLES = 1 << 20
_MAX_CHANNELS = 8
_CANCELLED_POWER = 0.03  # of the channels' own; unrelated channels keep half in their mean


def as_samples(audio: Any) -> Samples:
    """Make mono floats of an array or tensor of floats or PCM, with channels on either axis."""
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
    """One channel of [samples, channels], or by default their mean, unless they cancel in it."""
    if samples.ndim == 1:
        return samples
    if channel is None and channels_cancel(samples):
        channel = 0
    return np.asarray(samples.mean(axis=1)) if channel is None else samples[:, channel].copy()


def channels_cancel(samples: Samples) -> bool:
    """Whether one of two channels is the other's negative, as from a miswired microphone."""
    if samples.shape[1] != 2:
        return False
    left, right = samples.T
    power = (left * left + right * right).sum() / 2
    product = (left * right).sum()
    return bool((power + product) / 2 < _CANCELLED_POWER * power)


def cut_segment(blocks: Blocks, offset: float, seconds: float | None, passed: int = 0) -> Blocks:
    """Cut a segment out of blocks, joining small ones. `passed` samples came before them."""
    held: list[Samples] = []
    size = 0
    with closing(blocks):
        for block, rate in blocks:
            start = round(offset * rate) - passed
            end = len(block) + 1 if seconds is None else start + round(seconds * rate)
            passed += len(block)
            part = block[max(start, 0) : max(end, 0)]
            if len(part):
                held.append(part)
                size += part.size
            if size >= BLOCK_SAMPLES // 2:
                yield held[0] if len(held) == 1 else np.concatenate(held), rate
                held = []
                size = 0
            if end <= len(block):
                break
    if held:
        yield held[0] if len(held) == 1 else np.concatenate(held), rate


def resample(samples: Samples, rate: float, target_rate: float, quality: str = "HQ") -> Samples:
    """Resample a whole clip."""
    if rate == target_rate or not len(samples):
        return samples
    return np.asarray(soxr.resample(samples, rate, target_rate, quality))


class Resampler:
    """Resamples audio that arrives in blocks."""

    def __init__(self, rate: int, target_rate: int) -> None:
        self._stream = soxr.ResampleStream(rate, target_rate, 1) if rate != target_rate else None

    def feed(self, samples: Samples, last: bool = False) -> Samples:
        """Take a block, and give the samples that are ready."""
        return np.asarray(self._stream.resample_chunk(samples, last)) if self._stream else samples

    def finish(self) -> Samples:
        """Give the samples that the filter still holds."""
        return self.feed(np.zeros(0, np.float32), last=True)
