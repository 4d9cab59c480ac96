"""The audio of a report: which utterances have it, and how it is made small enough to mail."""

import io
from collections.abc import Sequence

import numpy as np
import soundfile

from deepspeech_app.audio.samples import Samples, resample
from deepspeech_app.clip import Clip

MAX_AUDIO_MINUTES = 60

_MP3_RATE = 16_000  # MP3 allows only a few rates, and a model may have any
_COMPRESSION = 0.9  # about 24 kbit/s at that rate
_MIN_SAMPLES = _MP3_RATE // 10  # no samples would give no file
_PEAK = 0.9
_MAX_GAIN = 30.0  # so that silence does not become loud noise


def choose_clips(clips: Sequence[Clip]) -> set[int]:
    """The indices of the recordings that fit in a report. Earlier ones have priority."""
    chosen = set()
    seconds_left = 60.0 * MAX_AUDIO_MINUTES
    for index, clip in enumerate(clips):
        if clip.seconds <= seconds_left:
            chosen.add(index)
            seconds_left -= clip.seconds
    return chosen


def encode_clip(samples: Samples, sample_rate: int) -> bytes:
    """Encode as MP3, which every browser plays. Quiet audio is raised, or MP3 would drop it."""
    samples = resample(samples, sample_rate, _MP3_RATE)
    if len(samples) < _MIN_SAMPLES:
        samples = np.pad(samples, (0, _MIN_SAMPLES - len(samples)))
    gain = _PEAK / max(samples.max(), -samples.min(), _PEAK / _MAX_GAIN)
    file = io.BytesIO()
    options = {"bitrate_mode": "AVERAGE", "compression_level": _COMPRESSION}
    soundfile.write(file, samples * gain, _MP3_RATE, format="MP3", **options)
    return file.getvalue()
