"""Audio that a program hands over as an array."""

from typing import Any

import numpy as np

from deepspeech_app.audio.decode import Samples, mix_down
from deepspeech_app.errors import AudioError

_MOST_CHANNELS = 8


def as_samples(audio: Any) -> Samples:
    """Floats between -1 and 1 or integer PCM, in an array or tensor; channels on either axis."""
    array = np.asarray(audio.detach().cpu() if hasattr(audio, "detach") else audio)
    if array.dtype in (np.int16, np.int32):
        array = array / (np.iinfo(array.dtype).max + 1)
    if array.ndim == 2 and array.shape[1] > _MOST_CHANNELS:
        array = array.T
    is_shaped = array.ndim == 1 or (array.ndim == 2 and 0 < array.shape[1] <= _MOST_CHANNELS)
    if not is_shaped or array.dtype.kind != "f" or not np.isfinite(array).all():
        raise AudioError(
            "Audio must be finite floats, int16 or int32, shaped [samples] or "
            f"[samples, channels]; this is {array.dtype} {list(array.shape)}."
        )
    return mix_down(array.astype(np.float32))
