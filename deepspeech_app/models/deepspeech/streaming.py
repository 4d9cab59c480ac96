"""Streaming a unidirectional network, with the same output as on the whole recording."""

from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from deepspeech_app.audio.samples import Samples
from deepspeech_app.config.model import RnnType, UnidirectionalConfig
from deepspeech_app.ctc.greedy import LogProbs
from deepspeech_app.ctc.loss import log_probabilities
from deepspeech_app.models.features import CAUSAL_FRAMES
from deepspeech_app.models.padding import Padding

if TYPE_CHECKING:
    from deepspeech_app.models.deepspeech.network import DeepSpeech


class DeepSpeechStream:
    """The recurrent layers carry their state. Earlier layers rerun on a few seconds of context."""

    def __init__(self, model: "DeepSpeech") -> None:
        assert isinstance(model.config, UnidirectionalConfig)
        self._model, self.lookahead = model, model.config.lookahead_context - 1
        receptive, stride = 0, 1  # in feature frames
        for kernel, step in zip(model.config.conv_kernels, model.config.conv_strides, strict=True):
            receptive, stride = receptive + kernel[1] // 2 * stride, stride * step[1]
        self.ahead = receptive * model.spect.hop_samples + model.spect.window_samples // 2 + 1
        behind = self.ahead + CAUSAL_FRAMES * model.spect.hop_samples
        self.context = behind // model.frame_samples + 1  # in output frames
        self._samples: Samples = np.zeros(0, np.float32)
        self._done = 0  # output frames of `_samples` that have been through the recurrent layers
        self._rnn_states: list[Any] = [None] * len(model.rnns)
        self._waiting = torch.zeros(1, 0, model.config.hidden_size).to(model.output.weight)

    @property
    def delay_seconds(self) -> float:
        """How much audio must follow a moment before its frame comes out."""
        samples = self.ahead + self.lookahead * self._model.frame_samples
        return samples / self._model.spect.sample_rate

    @torch.no_grad()
    def feed(self, samples: Samples, last: bool = False) -> LogProbs:
        model = self._model
        self._samples = np.concatenate([self._samples, samples])
        ready = (len(self._samples) - self.ahead) // model.frame_samples + 1
        if (last and len(self._samples)) or ready > self._done:
            self._advance(None if last else ready)
        count = self._waiting.shape[1] - (0 if last else self.lookahead)
        if count <= 0:
            return np.zeros((0, model.output.out_features), np.float32)
        logits = model.head(self._waiting, _whole(self._waiting))[0, :count]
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
            x, self._rnn_states[layer] = block.stream(x, _whole(x), self._rnn_states[layer])
        self._waiting = torch.cat([self._waiting, x], dim=1)
        unneeded = max(0, self._done + x.shape[1] - self.context)
        self._samples = self._samples[unneeded * model.frame_samples :]
        self._done += x.shape[1] - unneeded


class StreamStep(nn.Module):
    """One `feed` of a DeepSpeechStream, for export: no branches, and all its state as tensors.

    Every part of the state is float32, and starts as zeros, with no length where that varies.
    """

    def __init__(self, model: "DeepSpeech") -> None:
        super().__init__()
        self.model, self._sizes = model, DeepSpeechStream(model)

    def first_state(self) -> dict[str, Tensor]:
        config = self.model.config
        vectors = 2 if config.rnn_type is RnnType.lstm else 1
        return {
            "recent_samples": torch.zeros(0),
            "frames_done": torch.zeros(1),
            "recurrent": torch.zeros(config.hidden_layers, vectors, config.hidden_size),
            "waiting_frames": torch.zeros(0, config.hidden_size),
        }

    def forward(self, samples: Tensor, last: Tensor, *state: Tensor) -> tuple[Tensor, ...]:
        model, sizes, (recent, frames_done, recurrent, waiting) = self.model, self._sizes, state
        samples, done = torch.cat([recent, samples]), frames_done[0].long()
        length = torch.ones_like(samples, dtype=torch.int64).sum()
        # ONNX's operators do not all take empty inputs, so each gets a spare sample or frame.
        x, padding = model.convolve(functional.pad(samples, (0, 1))[None], length[None])
        ready = (length - sizes.ahead + model.frame_samples).clamp(min=0) // model.frame_samples
        until = torch.where(last, padding.lengths[0] * (length > 0), ready)
        new, start = (until - done).clamp(min=0), done.minimum(padding.lengths[0] - 1)
        x, states = x[:, start : start + new.clamp(min=1)], []
        blocks: Any = model.rnns
        for layer, block in enumerate(blocks):
            before = tuple(vector[None, None] for vector in recurrent[layer].unbind())
            x, after = block.stream(x, _whole(x), before if len(before) > 1 else before[0])
            states.append(torch.cat(after if len(before) > 1 else [after])[:, 0])
        waiting = torch.cat([waiting, x[0, :new]])
        held = torch.ones_like(waiting[:, 0], dtype=torch.int64).sum()
        count = torch.where(last, held, held - sizes.lookahead).clamp(min=0)
        spare = functional.pad(waiting, (0, 0, 0, 1))[None]
        log_probs = model.head(spare, _whole(spare))[0].log_softmax(-1)[:count]
        unneeded = (done + new - sizes.context).clamp(min=0)
        return (
            log_probs,
            samples[unneeded * model.frame_samples :],
            (done + new - unneeded).float()[None],
            torch.where(new > 0, torch.stack(states), recurrent),
            waiting[count:],
        )


def _whole(x: Tensor) -> Padding:
    """For [1, frames, width]. The frames are counted in a way that tracing can follow."""
    lengths = torch.ones(x.shape[:2], dtype=torch.int64).sum(1)
    return Padding(lengths, x.shape[1], x.device)
