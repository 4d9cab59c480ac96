"""Streaming a unidirectional network, with the same output as on the whole recording."""

from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from deepspeech_app.audio.samples import Samples
from deepspeech_app.config.model import UnidirectionalConfig
from deepspeech_app.ctc.alignment import LogProbs
from deepspeech_app.ctc.loss import log_probabilities
from deepspeech_app.models.features import CAUSAL_FRAMES
from deepspeech_app.models.padding import Padding

if TYPE_CHECKING:
    from deepspeech_app.models.deepspeech.network import DeepSpeech


class DeepSpeechStream:
    """The recurrent layers carry their state. Earlier layers rerun on a few seconds of context."""

    def __init__(self, model: "DeepSpeech") -> None:
        assert isinstance(model.config, UnidirectionalConfig)
        self._model, self._lookahead = model, model.config.lookahead_context - 1
        receptive, stride = 0, 1  # in feature frames
        for kernel, step in zip(model.config.conv_kernels, model.config.conv_strides, strict=True):
            receptive, stride = receptive + kernel[1] // 2 * stride, stride * step[1]
        self._ahead = receptive * model.spect.hop_samples + model.spect.window_samples // 2 + 1
        behind = self._ahead + CAUSAL_FRAMES * model.spect.hop_samples
        self._context = behind // model.frame_samples + 1  # in output frames
        self._samples: Samples = np.zeros(0, np.float32)
        self._done = 0  # output frames of `_samples` that have been through the recurrent layers
        self._rnn_states: list[Any] = [None] * len(model.rnns)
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
        if (last and len(self._samples)) or ready > self._done:
            self._advance(None if last else ready)
        count = self._waiting.shape[1] - (0 if last else self._lookahead)
        if count <= 0:
            return np.zeros((0, model.output.out_features), np.float32)
        logits = model.head(self._waiting, self._no_padding(self._waiting))[0, :count]
        self._waiting = self._waiting[:, count:]
        return log_probabilities(logits).cpu().numpy()

    def _advance(self, until: int | None) -> None:
        model, length = self._model, torch.tensor([len(self._samples)])
        waveform = torch.tensor(self._samples)
        x = model.convolve(waveform[None].to(self._waiting), length)[0][:, self._done : until]
        if not x.shape[1]:
            return
        blocks: Any = model.rnns
        for layer, block in enumerate(blocks):
            x, self._rnn_states[layer] = block.stream(
                x, self._no_padding(x), self._rnn_states[layer]
            )
        self._waiting = torch.cat([self._waiting, x], dim=1)
        unneeded = max(0, self._done + x.shape[1] - self._context)
        self._samples = self._samples[unneeded * model.frame_samples :]
        self._done += x.shape[1] - unneeded

    @staticmethod
    def _no_padding(x: Tensor) -> Padding:
        return Padding(torch.tensor([x.shape[1]]), x.shape[1], x.device)
