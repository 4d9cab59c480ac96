"""The loudness of a recording over time, which tells its pauses from its speech."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from deepspeech_app.audio.samples import Samples

Levels = NDArray[np.float32]  # in decibels
Mask = NDArray[np.bool_]

STEADY_DECIBELS = 6.0  # speech that can be recognised rises further above its noise
_BAND = 150, 4000  # Hz; this leaves out hum and most hiss
_CLICK_SECONDS = 0.06  # a shorter sound does not end a pause
_STRETCH_SECONDS = 2.0
_SPEECH_RANGE = 30.0  # decibels below its loud parts, that still count as speech
_ABOVE_NOISE = 0.3  # of the way from the noise to the loud parts


def frame_levels(samples: Samples, size: int, rate: int) -> Levels:
    """One level for each whole frame of `size` samples."""
    frames = samples[: len(samples) // size * size].reshape(-1, size)
    low, high = (round(hertz * size / rate) for hertz in _BAND)
    spectrum = np.fft.rfft(frames * np.hanning(size).astype(np.float32))[:, low : high + 1]
    power = (np.abs(spectrum) ** 2).sum(axis=1) / size**2
    return np.asarray(10 * np.log10(power + 1e-12), np.float32)


def without_clicks(levels: Levels, frame_seconds: float) -> Levels:
    """Smooth the levels with a running median."""
    if not len(levels):
        return levels
    reach = round(_CLICK_SECONDS / frame_seconds)
    windows = sliding_window_view(np.pad(levels, reach, "edge"), 2 * reach + 1)
    return np.asarray(np.median(windows, axis=1))


def pause_threshold(levels: Levels) -> float:
    """The level below which a frame is part of a pause, in a stretch that holds some speech."""
    noise, loud = np.percentile(levels, [10, 98])
    return float(max(loud - _SPEECH_RANGE, noise + _ABOVE_NOISE * (loud - noise)))


def is_steady(levels: Levels) -> bool:
    """Whether this is silence, or an even noise."""
    return not len(levels) or bool(levels.max() < np.percentile(levels, 10) + STEADY_DECIBELS)


def runs(is_set: Mask) -> NDArray[np.int64]:
    """[runs, 2]: where each run of true values starts and stops."""
    return np.flatnonzero(np.diff(is_set, prepend=False, append=False)).reshape(-1, 2)


@dataclass
class LevelMeter:
    """Measures audio on its way to the network, so that it is decoded only once."""

    frame_samples: int
    rate: int
    samples: int = 0
    _parts: list[Levels] = field(default_factory=list)

    def measure(self, blocks: Iterable[Samples]) -> Iterator[Samples]:
        """Pass the blocks on, and note their levels."""
        size = self.frame_samples
        rest = np.zeros(0, np.float32)
        for block in blocks:
            rest = np.concatenate([rest, block])
            self._parts.append(frame_levels(rest, size, self.rate))
            rest = rest[len(rest) // size * size :]
            self.samples += len(block)
            yield block

    @property
    def seconds(self) -> float:
        """The length of the audio so far."""
        return self.samples / self.rate

    def levels(self) -> Levels:
        """The smoothed level of each frame so far."""
        levels = np.concatenate([np.zeros(0, np.float32), *self._parts])
        return without_clicks(levels, self.frame_samples / self.rate)

    def loud_frames(self) -> Mask:
        """Which frames are no pause. Each stretch has its own threshold, as voices change."""
        levels = self.levels()
        size = max(round(_STRETCH_SECONDS / (self.frame_samples / self.rate)), 1)
        is_loud = np.zeros(len(levels), bool)
        for start in range(0, len(levels), size):
            threshold = pause_threshold(levels[max(start - 2 * size, 0) : start + 3 * size])
            is_loud[start : start + size] = levels[start : start + size] >= threshold
        return is_loud
