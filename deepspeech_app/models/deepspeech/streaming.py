"""Streaming a unidirectional network, with the same output as on the whole recording.

The recurrent layers carry their state. The layers before them run again on a few seconds of
context, and the lookahead's frames wait for those that follow.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from deepspeech_app.audio.samples import Samples
from deepspeech_app.config.model import DeepSpeechConfig, RnnType, SpectConfig, UnidirectionalConfig
from deepspeech_app.ctc.greedy import LogProbs
from deepspeech_app.ctc.loss import log_probabilities
from deepspeech_app.models.deepspeech.recurrent import Carry
from deepspeech_app.models.features import CAUSAL_FRAMES
from deepspeech_app.models.padding import Padding
from deepspeech_app.tensors import to_device


class Network(Protocol):
    """The three stages of `DeepSpeech.forward`, and the sizes that a stream needs."""

    config: DeepSpeechConfig
    spect: SpectConfig
    frame_samples: int
    output: nn.Linear

    def convolve(self, waveforms: Tensor, lengths: Tensor) -> tuple[Tensor, Padding]: ...
    def recur(self, x: Tensor, padding: Padding, carries: Sequence[Carry]) -> list[Tensor]: ...
    def head(self, x: Tensor, padding: Padding) -> Tensor: ...


class StreamState(NamedTuple):
    """What a stream keeps between chunks. An exported file has these names, and all are floats."""

    recent_samples: Tensor
    frames_done: Tensor  # [1], on the CPU: those of `recent_samples` that the recurrent layers took
    recurrent: Tensor  # [layers, vectors, width]
    waiting_frames: Tensor  # [frames, width], for the lookahead


class StreamStep(nn.Module):
    """Takes a chunk through the network. It has no branches, so that it can be exported."""

    def __init__(self, model: Network) -> None:
        super().__init__()
        config = model.config
        assert isinstance(config, UnidirectionalConfig)
        self.model = model
        self.lookahead_frames = config.lookahead_context - 1
        self.samples_ahead = model.spect.window_samples // 2 + 1  # that a frame's convolutions need
        stride = model.spect.hop_samples
        for kernel, step in zip(config.conv_kernels, config.conv_strides, strict=True):
            self.samples_ahead += kernel[1] // 2 * stride
            stride *= step[1]
        samples_behind = self.samples_ahead + CAUSAL_FRAMES * model.spect.hop_samples
        self.context_frames = samples_behind // model.frame_samples + 1

    def first_state(self) -> StreamState:
        """The state before any audio: zeros, with no length where that varies."""
        config = self.model.config
        zeros = self.model.output.weight.new_zeros
        vectors = 2 if config.rnn_type is RnnType.lstm else 1
        return StreamState(
            recent_samples=zeros(0),
            frames_done=torch.zeros(1),
            recurrent=zeros(config.hidden_layers, vectors, config.hidden_size),
            waiting_frames=zeros(0, config.hidden_size),
        )

    def settled_frames(self, samples: Tensor) -> Tensor:
        """Count the frames of `samples` whose convolutions no later sample can change."""
        frame = self.model.frame_samples
        return (_length(samples) - self.samples_ahead + frame).clamp(min=0) // frame

    def forward(self, chunk: Tensor, last: Tensor, *state: Tensor) -> tuple[Tensor, ...]:
        """Give the log-probabilities of the frames that are now final, and then the next state.

        ONNX's operators do not all take empty inputs, so each stage gets a spare sample or frame.
        """
        before = StreamState(*state)
        samples = torch.cat([before.recent_samples, chunk])
        length = _length(samples)
        x, padding = self.model.convolve(functional.pad(samples, (0, 1))[None], length[None])

        done = before.frames_done[0].long()
        frames = padding.lengths[0]
        # Silence of no length has a frame of features, but gives no output.
        until = torch.where(last, frames * (length > 0), self.settled_frames(samples))
        new = (until - done).clamp(min=0)
        start = done.minimum(frames - 1)
        x = x[:, start : start + new.clamp(min=1)]
        carries = [Carry(vectors) for vectors in before.recurrent]
        x = self.model.recur(x, _unpadded(x), carries)[-1]
        carried = torch.stack([carry.vectors for carry in carries])

        waiting = torch.cat([before.waiting_frames, x[0, :new]])
        held = _length(waiting)
        final = torch.where(last, held, held - self.lookahead_frames).clamp(min=0)
        x = functional.pad(waiting, (0, 0, 0, 1))[None]
        log_probs = log_probabilities(self.model.head(x, _unpadded(x))[0])

        unneeded = (done + new - self.context_frames).clamp(min=0)
        after = StreamState(
            recent_samples=samples[unneeded * self.model.frame_samples :],
            frames_done=(done + new - unneeded).float()[None],
            recurrent=torch.where(to_device(new > 0, x.device), carried, before.recurrent),
            waiting_frames=waiting[final:],
        )
        return log_probs[:final], *after


class DeepSpeechStream:
    """A `FrameStream`: it keeps the state of a `StreamStep`."""

    def __init__(self, model: Network) -> None:
        self._model = model
        self._step = StreamStep(model)
        self._state = self._step.first_state()

    @property
    def delay_seconds(self) -> float:
        """How much audio must follow a moment before its frame comes out."""
        lookahead = self._step.lookahead_frames * self._model.frame_samples
        return (self._step.samples_ahead + lookahead) / self._model.spect.sample_rate

    @torch.no_grad()
    def feed(self, samples: Samples, last: bool = False) -> LogProbs:
        """Return the frames that no later sample can change."""
        state = self._state
        chunk = torch.tensor(samples).to(state.recent_samples)
        heard = torch.cat([state.recent_samples, chunk])
        if not last and self._step.settled_frames(heard) <= state.frames_done:
            self._state = state._replace(recent_samples=heard)  # a step would be work for nothing
            return np.zeros((0, self._model.output.out_features), np.float32)
        log_probs, *after = self._step.forward(chunk, torch.tensor(last), *state)
        self._state = StreamState(*after)
        return log_probs.cpu().numpy()


def _length(x: Tensor) -> Tensor:
    """`len(x)` as a tensor on the CPU. Tracing would take `torch.tensor(len(x))` for a constant."""
    return torch.zeros((), dtype=torch.int64) + x.shape[0]


def _unpadded(x: Tensor) -> Padding:
    """The padding of [1, frames, width], which has none."""
    return Padding(_length(x[0])[None], x.shape[1], x.device)
