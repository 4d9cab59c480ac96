"""A trained model, ready to turn audio into text."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from deepspeech_app.audio.arrays import as_samples
from deepspeech_app.audio.decode import Samples, resample, stream_audio
from deepspeech_app.checkpoint.locate import read_address
from deepspeech_app.checkpoint.model import restore_model, stored_alphabet
from deepspeech_app.config.decoding import LmConfig
from deepspeech_app.config.model import Features
from deepspeech_app.config.train import Precision
from deepspeech_app.ctc.alignment import LogProbs
from deepspeech_app.ctc.loss import log_probabilities
from deepspeech_app.data.batch import pad
from deepspeech_app.data.chunks import BASES
from deepspeech_app.inference.decoder import Decoder, Decoding, make_decoder
from deepspeech_app.inference.pauses import PAUSE_SECONDS, SecondLook
from deepspeech_app.inference.streaming import FrameStream, Stream, why_no_streaming
from deepspeech_app.inference.transcript import Transcript
from deepspeech_app.inference.windows import windowed
from deepspeech_app.model.device import autocast, choose_device
from deepspeech_app.model.network import DeepSpeech

Audio = str | os.PathLike[str] | NDArray[Any] | Tensor

WHOLE_SECONDS = 40.0  # longer recordings go through the network in pieces
_LEAST_WINDOW_FRAMES = 128


@dataclass(frozen=True)
class Recogniser:
    model: DeepSpeech
    decoder: Decoder
    clip_seconds: float  # of the longer clips that it was trained on
    precision: Precision = Precision.fp32

    @property
    def sample_rate(self) -> int:
        return self.model.spect.sample_rate

    @property
    def labels(self) -> tuple[str, ...]:
        """What each column of `log_probs` stands for. The blank is the empty string."""
        return self.decoder.alphabet.labels

    @property
    def is_basecaller(self) -> bool:
        return self.model.spect.features is Features.raw and self.labels == BASES.labels

    def transcribe(self, audio: Audio, sample_rate: int | None = None) -> Transcript:
        """`audio` is a path, or samples at `sample_rate` (by default, the model's)."""
        return self.decode_frames(self.frames(self._blocks(audio, sample_rate)))

    def log_probs(self, audio: Audio, sample_rate: int | None = None) -> Tensor:
        """[frames, labels], on the CPU."""
        return torch.from_numpy(np.concatenate([*self.frames(self._blocks(audio, sample_rate))]))

    def stream(self, sample_rate: int | None = None) -> Stream:
        return Stream(self.model, Decoding(self.decoder), sample_rate or self.sample_rate)

    def decode_frames(self, pieces: Iterable[LogProbs]) -> Transcript:
        decoding = Decoding(self.decoder)
        for piece in pieces:
            decoding.feed(piece)
        return decoding.finish()

    def frames(self, blocks: Iterable[Samples]) -> Iterator[LogProbs]:
        """The log-probabilities of a recording of any length, in pieces of bounded size."""
        limit = int(WHOLE_SECONDS * self.sample_rate)
        rest = (block[at : at + limit] for block in blocks for at in range(0, len(block), limit))
        head: Samples = np.zeros(0, np.float32)
        while len(head) <= limit and (block := next(rest, None)) is not None:
            head = np.concatenate([head, block])
        if len(head) <= limit:
            yield self.run([head])[0]
        elif not why_no_streaming(self.model):
            stream = FrameStream(self.model)
            yield from map(stream.feed, chain([head], rest))
            yield stream.feed(head[:0], last=True)
        else:
            yield from self._in_windows(chain([head], rest))

    def _in_windows(self, blocks: Iterable[Samples]) -> Iterator[LogProbs]:
        step, alphabet = self.model.frame_samples, self.decoder.alphabet
        rate = self.sample_rate / step
        # A network does best on lengths that it knows.
        size = max(int(min(self.clip_seconds, WHOLE_SECONDS) * rate), _LEAST_WINDOW_FRAMES)
        look = SecondLook(self.run, alphabet, step, max(int(PAUSE_SECONDS * rate), 1), 2 * size)
        return look(lambda audio: windowed(self.run, audio, step, size, alphabet.blank), blocks)

    @torch.no_grad()
    def run(self, signals: Sequence[Samples]) -> list[LogProbs]:
        """Whole clips, as one batch."""
        device = self.model.device
        lengths = torch.tensor([len(signal) for signal in signals])
        with autocast(device, self.precision):
            logits, lengths = self.model(pad(signals).to(device), lengths)
        rows = log_probabilities(logits).cpu().numpy()
        return [row[:length] for row, length in zip(rows, lengths.tolist(), strict=True)]

    def _blocks(self, audio: Audio, sample_rate: int | None) -> Iterable[Samples]:
        if isinstance(audio, str | os.PathLike):
            return stream_audio(os.fspath(audio), self.sample_rate)
        return [resample(as_samples(audio), sample_rate or self.sample_rate, self.sample_rate)]


def load_recogniser(
    address: str, device: str | None = None, lm: LmConfig | None = None, half: bool = False
) -> Recogniser:
    contents = read_address(os.path.expanduser(address))
    model = restore_model(contents).to(device or choose_device()).eval()
    frame_seconds = model.frame_samples / model.spect.sample_rate
    decoder = make_decoder(stored_alphabet(contents), frame_seconds, lm or LmConfig())
    precision = Precision.fp16 if half else Precision.fp32
    return Recogniser(model, decoder, contents["clip_seconds"], precision)
