"""Data augmentation. Each function draws only from the generator that it is given."""

import logging
from collections.abc import Callable, Sequence
from functools import cache
from typing import Protocol

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from deepspeech_app.audio.samples import Samples, resample
from deepspeech_app.config.data import AugmentationConfig as Config
from deepspeech_app.errors import AudioError, StoreError, UnavailableAudioError, UserError

log = logging.getLogger(__name__)

_SILENT_RMS = 1e-7
_TELEPHONE_RATE = 8000
_MAX_PAD_SECONDS = 1.5  # on each side
_HISS_DB = (-60, -25)  # relative to the clip


class Noise(Protocol):
    """A recording to mix in."""

    @property
    def path(self) -> str:
        """Its address."""

    @property
    def seconds(self) -> float:
        """Its length."""

    def read(self, offset: float, seconds: float, rate: int) -> Samples:
        """A stretch of it, at this sample rate."""


def augment(
    samples: Samples,
    rate: int,
    speed: float,
    noises: Sequence[Noise],
    config: Config,
    rng: Generator,
    report: Callable[[UserError], None],
) -> Samples:
    """Change the clip's speed and pitch by `speed`, then change its gain and add noise.

    `report` is told of a noise that cannot be had just now.
    """
    if config.speed_volume_perturb:
        gain = 10 ** (rng.uniform(-config.gain_db, config.gain_db) / 20)
        samples = resample(samples, rate * speed, rate, quality="MQ") * np.float32(gain)
    if noises and rng.random() < config.noise_prob:
        noise = noises[int(rng.integers(len(noises)))]
        level = rng.uniform(config.noise_min, config.noise_max)
        seconds = len(samples) / rate
        offset = rng.uniform(0, max(0.0, noise.seconds - seconds))
        try:
            samples = mix(samples, noise.read(offset, seconds, rate), level)
        except (UnavailableAudioError, StoreError) as error:
            report(error)
        except AudioError:  # any run would fail on these bytes alike
            _warn_of_damage(noise.path)
    return samples


def draw_paddings(clips: int, probability: float, rng: Generator) -> NDArray[np.float64]:
    """Draw the seconds to add before and after each clip, as [clips, 2]."""
    seconds = rng.uniform(0, _MAX_PAD_SECONDS, (clips, 2))
    is_padded = rng.random((clips, 1)) < probability
    return np.where(is_padded, seconds, 0.0)


def pad_with_silence(samples: Samples, before: int, after: int, rng: Generator) -> Samples:
    """Add digital silence, or room noise: either around the clip, or under all of it."""
    padded = np.pad(samples, (before, after))
    kind = ("silence", "around", "under")[rng.integers(3)]
    if kind == "silence":
        return padded
    spectrum = np.fft.rfft(rng.standard_normal(1 << len(padded).bit_length(), np.float32))
    spectrum *= np.linspace(0.01, 1, len(spectrum)) ** -rng.uniform(0, 1)  # white to brown
    noise = np.fft.irfft(spectrum)[: len(padded)].astype(np.float32)
    noise *= _rms(samples) * 10 ** (rng.uniform(*_HISS_DB) / 20) / _rms(noise)
    if kind == "around":
        noise[before : before + len(samples)] = 0
    return padded + noise


def through_telephone(samples: Samples, rate: int) -> Samples:
    """Remove everything above 4 kHz."""
    narrow = min(rate, _TELEPHONE_RATE)
    return resample(resample(samples, rate, narrow), narrow, rate)


@cache
def _warn_of_damage(path: str) -> None:
    log.warning("The noise %s is damaged. Its unreadable parts are not mixed in.", path)


def mix(samples: Samples, noise: Samples, level: float) -> Samples:
    """Add noise, looped to fit, at `level` times the clip's RMS. Silent noise adds nothing."""
    noise = np.resize(noise, len(samples))
    noise_rms = _rms(noise)
    if not noise_rms > _SILENT_RMS:
        return samples
    return samples + noise * np.float32(level * _rms(samples) / noise_rms)


def _rms(samples: Samples) -> float:
    return float(np.sqrt(np.square(samples).mean())) if len(samples) else 0.0


def draw_masks(
    bands: int, frames: int, frame_seconds: float, config: Config, rng: Generator
) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """SpecAugment's masks over bands and over frames. True means masked."""
    # Rounded at random, so that clips shorter than a second get their share of masks too.
    spans = int(frames * frame_seconds * config.time_masks_per_second + rng.random())
    longest = min(round(config.time_mask_seconds / frame_seconds), frames // 5)
    return (
        _random_spans(bands, config.band_masks, round(bands * config.band_mask_share), rng),
        _random_spans(frames, spans, longest, rng),
    )


def _random_spans(size: int, count: int, max_width: int, rng: Generator) -> NDArray[np.bool_]:
    masked = np.zeros(size, dtype=bool)
    widths = rng.integers(0, max_width + 1, count)
    for start, width in zip(rng.integers(0, size - widths + 1), widths, strict=True):
        masked[start : start + width] = True
    return masked
