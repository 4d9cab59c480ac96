"""A trained model, ready to turn audio into text."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from deepspeech_app.audio.decode import Samples, mix_down, read_audio, resample
from deepspeech_app.checkpoint.locate import read_address
from deepspeech_app.checkpoint.model import restore_model, stored_alphabet
from deepspeech_app.config.train import Precision
from deepspeech_app.ctc.decode import greedy_decode
from deepspeech_app.ctc.loss import log_probabilities
from deepspeech_app.data.batch import pad
from deepspeech_app.errors import AudioError
from deepspeech_app.model.device import autocast, choose_device
from deepspeech_app.model.network import DeepSpeech
from deepspeech_app.text.alphabet import Alphabet

Audio = str | os.PathLike[str] | NDArray[Any] | Tensor

_MOST_CHANNELS = 8


@dataclass(frozen=True)
class Transcript:
    text: str


@dataclass(frozen=True)
class Recogniser:
    model: DeepSpeech
    alphabet: Alphabet
    precision: Precision = Precision.fp32

    @property
    def sample_rate(self) -> int:
        return self.model.spect.sample_rate

    @property
    def labels(self) -> tuple[str, ...]:
        """What each column of `log_probs` writes. The blank is the empty string."""
        return self.alphabet.labels

    def transcribe(self, audio: Audio, sample_rate: int | None = None) -> Transcript:
        """`audio` is a path, or samples at `sample_rate` (by default, the model's)."""
        return self.decode(*self.run([self.read(audio, sample_rate)]))[0]

    def log_probs(self, audio: Audio, sample_rate: int | None = None) -> Tensor:
        """[frames, labels], on the CPU."""
        return self.run([self.read(audio, sample_rate)])[0][0]

    def read(self, audio: Audio, sample_rate: int | None = None) -> Samples:
        if isinstance(audio, str | os.PathLike):
            return read_audio(os.fspath(audio), self.sample_rate)
        return resample(_as_samples(audio), sample_rate or self.sample_rate, self.sample_rate)

    @torch.no_grad()
    def run(self, signals: Sequence[Samples]) -> tuple[Tensor, Tensor]:
        """Log-probabilities [batch, frames, labels] on the CPU, and their lengths."""
        device = self.model.device
        lengths = torch.tensor([len(signal) for signal in signals])
        with autocast(device, self.precision):
            logits, lengths = self.model(pad(signals).to(device), lengths)
        return log_probabilities(logits).cpu(), lengths

    def decode(self, log_probs: Tensor, lengths: Tensor) -> list[Transcript]:
        paths = greedy_decode(log_probs, lengths, self.alphabet.blank)
        return [Transcript(self.alphabet.decode(path)) for path in paths]


def _as_samples(audio: NDArray[Any] | Tensor) -> Samples:
    """Floats between -1 and 1 or integer PCM, with the channels on either axis."""
    array = audio.detach().cpu().numpy() if isinstance(audio, Tensor) else np.asarray(audio)
    if array.dtype in (np.int16, np.int32):
        array = array / (np.iinfo(array.dtype).max + 1)
    if array.ndim == 2 and array.shape[0] < array.shape[1]:
        array = array.T
    is_shaped = array.ndim == 1 or (array.ndim == 2 and 0 < array.shape[1] <= _MOST_CHANNELS)
    if not is_shaped or array.dtype.kind != "f" or not np.isfinite(array).all():
        raise AudioError(
            "Audio must be finite floats, int16 or int32, shaped [samples] or "
            f"[samples, channels]; this is {array.dtype} {list(array.shape)}."
        )
    return mix_down(array.astype(np.float32))


def load_recogniser(address: str, device: str | None = None, half: bool = False) -> Recogniser:
    contents = read_address(os.path.expanduser(address))
    model = restore_model(contents).to(device or choose_device()).eval()
    return Recogniser(model, stored_alphabet(contents), Precision.fp16 if half else Precision.fp32)
