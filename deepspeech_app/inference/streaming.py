"""Running a unidirectional network on audio as it arrives, with the offline result."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from deepspeech_app.audio.arrays import as_samples
from deepspeech_app.audio.decode import Resampler, Samples
from deepspeech_app.config.model import Normalization, UnidirectionalConfig
from deepspeech_app.ctc.alignment import LogProbs
from deepspeech_app.ctc.loss import log_probabilities
from deepspeech_app.errors import UserError
from deepspeech_app.inference.decoder import Decoding
from deepspeech_app.inference.transcript import Transcript
from deepspeech_app.model.features import CAUSAL_FRAMES
from deepspeech_app.model.network import DeepSpeech, RecurrentBlock
from deepspeech_app.model.padding import Padding


def why_no_streaming(model: DeepSpeech) -> str | None:
    if not isinstance(model.config, UnidirectionalConfig):
        return "it is bidirectional, so it needs the end first. Train with model=unidirectional"
    if model.config.normalization not in (Normalization.causal, Normalization.none):
        return "it normalises by the whole utterance. Train with model.normalization=causal"
    return None


class FrameStream:
    """Samples in, log-probabilities out, as soon as no later sample can change them.

    The features and convolutions are simply run again over their last few seconds of context.
    """

    def __init__(self, model: DeepSpeech) -> None:
        if reason := why_no_streaming(model):
            raise UserError(f"This model cannot stream: {reason}.")
        assert isinstance(model.config, UnidirectionalConfig)
        self._model, self._lookahead = model, model.config.lookahead_context - 1
        reach, stride = 0, 1  # in feature frames
        for kernel, step in zip(model.config.conv_kernels, model.config.conv_strides, strict=True):
            reach, stride = reach + kernel[1] // 2 * stride, stride * step[1]
        self._ahead = reach * model.spect.hop_samples + model.spect.window_samples // 2 + 1
        behind = self._ahead + CAUSAL_FRAMES * model.spect.hop_samples
        self._context = behind // model.frame_samples + 1  # in output frames
        self._samples: Samples = np.zeros(0, np.float32)
        self._done = 0  # output frames of `_samples` that have been through the recurrent layers
        self._memories: list[Any] = [None] * len(model.rnns)
        self._waiting = torch.zeros(1, 0, model.config.hidden_size).to(model.output.weight)

    @property
    def delay_seconds(self) -> float:
        """How much audio must follow a moment before its frame comes out."""
        samples = self._ahead + self._lookahead * self._model.frame_samples
        return samples / self._model.spect.sample_rate

    @torch.no_grad()
    def feed(self, samples: Samples, last: bool = False) -> LogProbs:
        model = self._model
        self._samples = np.concatenate([self._samples, samples])
        ready = (len(self._samples) - self._ahead) // model.frame_samples + 1
        if last or ready > self._done:
            self._advance(None if last else ready)
        count = self._waiting.shape[1] - (0 if last else self._lookahead)
        if count <= 0:
            return np.zeros((0, model.output.out_features), np.float32)
        logits = model.head(self._waiting, self._whole(self._waiting))[0, :count]
        self._waiting = self._waiting[:, count:]
        return log_probabilities(logits).cpu().numpy()

    def _advance(self, until: int | None) -> None:
        model, length = self._model, torch.tensor([len(self._samples)])
        waveform = torch.tensor(self._samples if len(self._samples) else [0.0])
        x = model.front(waveform[None].to(self._waiting), length)[0][:, self._done : until]
        if not x.shape[1]:
            return
        for layer, block in enumerate(model.rnns):
            assert isinstance(block, RecurrentBlock)
            x, self._memories[layer] = block.resume(x, self._whole(x), self._memories[layer])
        self._waiting = torch.cat([self._waiting, x], dim=1)
        spent = max(0, self._done + x.shape[1] - self._context)
        self._samples = self._samples[spent * model.frame_samples :]
        self._done += x.shape[1] - spent

    @staticmethod
    def _whole(x: Tensor) -> Padding:
        return Padding(torch.tensor([x.shape[1]]), x.shape[1], x.device)


class Stream:
    """Feed chunks of any size, read the text so far, and finish with the offline transcript."""

    def __init__(self, model: DeepSpeech, decoding: Decoding, sample_rate: int) -> None:
        self._frames, self._decoding = FrameStream(model), decoding
        self._resampler = Resampler(sample_rate, model.spect.sample_rate)
        self._result: Transcript | None = None
        self._odd_byte = b""

    def feed(self, chunk: NDArray[Any] | Tensor | bytes) -> str:
        """`chunk` is samples, or bytes of mono, 16-bit, little-endian PCM."""
        if self._result:
            raise UserError("This stream is finished. Start another.")
        if isinstance(chunk, bytes):
            data = self._odd_byte + chunk
            chunk = np.frombuffer(data, "<i2", len(data) // 2)
            self._odd_byte = data[chunk.nbytes :]
        self._decoding.feed(self._frames.feed(self._resampler.feed(as_samples(chunk))))
        return self._decoding.text_so_far()

    def finish(self) -> Transcript:
        if not self._result:
            self._decoding.feed(self._frames.feed(self._resampler.finish(), last=True))
            self._result = self._decoding.finish()
        return self._result
