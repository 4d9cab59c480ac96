"""What training and inference need from a model."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from deepspeech_app.audio.samples import Samples
from deepspeech_app.config.model import ModelConfig, SpectConfig
from deepspeech_app.ctc.greedy import LogProbs
from deepspeech_app.ctc.loss import log_probabilities
from deepspeech_app.models.features import Count, Masks, feature_frames
from deepspeech_app.tensors import sharded_like

OutputFrames = Callable[[NDArray[np.int64]], NDArray[np.int64]]  # from numbers of samples
Joins = Sequence[Sequence[int]]  # for each row of a batch, the samples at which further clips begin


class Audio(NamedTuple):
    """A batch's signals, without its labels."""

    waveforms: Tensor  # [batch, samples]
    lengths: Tensor
    joins: Joins = ()


@dataclass(frozen=True)
class ModelOutput:
    """What a model makes of a batch. Every loss term is given this."""

    logits: Tensor  # [batch, frames, labels]
    lengths: Tensor  # [batch], in frames, on the CPU
    # For each hidden layer, lowest first: a function that gives the logits of a model which ended
    # there. They have the same frames as `logits`, and cost nothing until they are called.
    early_logits: Sequence[Callable[[], Tensor]] = ()
    twin: "ModelOutput | None" = None  # in training: the same clips, with other masks and dropout

    @cached_property
    def log_probs(self) -> Tensor:
        """[batch, frames, labels], in float32 or better."""
        return log_probabilities(self.logits)


class ParameterGroup(NamedTuple):
    """Weights that share a learning rate."""

    parameters: list[nn.Parameter]
    rate_scale: float = 1.0  # multiplies the scheduled learning rate


class FrameStream(Protocol):
    """Runs a model on audio as it arrives."""

    def feed(self, samples: Samples, last: bool = False) -> LogProbs:
        """Return the frames that no later sample can change."""


class AcousticModel(nn.Module, ABC):
    """A subclass is built from its config, the `data.spect` settings and the number of labels."""

    output: nn.Linear  # one row for each label, which fine-tuning maps to a new alphabet

    def __init__(self, config: ModelConfig, spect: SpectConfig, frame_samples: int) -> None:
        """`frame_samples` is the number of samples from one output frame to the next."""
        super().__init__()
        self.config = config
        self.spect = spect
        self.frame_samples = frame_samples
        self.architecture: dict[str, Any] = {}  # stored, and passed back as keyword arguments

    @abstractmethod
    def forward(
        self, waveforms: Tensor, lengths: Tensor, masks: Masks | None = None
    ) -> ModelOutput:
        """Run the model on [batch, samples]. `lengths` are on the CPU."""

    def forward_joined(
        self, waveforms: Tensor, lengths: Tensor, masks: Masks | None, joins: Joins
    ) -> ModelOutput:
        """Run on a batch whose rows may hold several clips. Only a cache has to tell them apart."""
        output: ModelOutput = self(waveforms, lengths, masks)
        return output

    @abstractmethod
    def output_frames(self, samples: Count) -> Count:
        """The number of frames that `forward` gives for a clip of this length."""

    def mask_shape(self, samples: int) -> tuple[int, int, float]:
        """The bands and frames that SpecAugment masks in a clip, and the seconds per frame."""
        spect = self.spect
        return spect.bands, feature_frames(spect, samples), spect.hop_samples / spect.sample_rate

    def parameter_groups(self) -> list[ParameterGroup]:
        """All the weights, grouped by their learning rate."""
        return [ParameterGroup(list(self.parameters()))]

    def hidden_matrices(self) -> list[nn.Parameter]:
        """The weights that Muon updates: all matrices but the input and output layers'."""
        matrices = [p for p in self.parameters() if p.dim() > 1 and p is not self.output.weight]
        return matrices[1:]

    def start_training(self) -> None:
        """Called once, before a launch's first batch."""

    @property
    def audio_variants(self) -> int:
        """If not 0, the augmented audio repeats after this many epochs, so it can be cached."""
        return 0

    def precompute(self, batches: Iterable[Audio]) -> None:
        """Cache what `forward_joined` would."""

    @property
    def can_precompute(self) -> bool:
        """Whether the model has a cache, with room for more."""
        return False

    def constant_module(self) -> str | None:
        """The name of a large submodule that never changes. Copies of the model share it."""
        return None

    def changing_state(self) -> dict[str, Tensor]:
        """The weights and buffers outside the constant module."""
        prefix = f"{self.constant_module()}."
        return {name: t for name, t in self.state_dict().items() if not name.startswith(prefix)}

    def load_changing_state(self, weights: dict[str, Tensor]) -> None:
        """Load what `changing_state` gave, or a whole state."""
        own = self.state_dict()
        weights = self.constant_state() | weights
        self.load_state_dict({name: sharded_like(x, own.get(name)) for name, x in weights.items()})

    def constant_state(self) -> dict[str, Tensor]:
        """The weights and buffers of the constant module."""
        name = self.constant_module()
        return self.get_submodule(name).state_dict(prefix=f"{name}.") if name else {}

    def clone(self) -> Self:
        """A copy that shares the constant module."""
        shared = [self.get_submodule(name)] if (name := self.constant_module()) else []
        return copy.deepcopy(self, {id(module): module for module in shared})

    def why_no_streaming(self) -> str | None:
        """The reason that the model cannot stream, or None if `frame_stream` works."""
        return "it needs the whole recording. Train with model=unidirectional"

    def frame_stream(self) -> FrameStream:
        """Start on a new recording."""
        raise NotImplementedError

    def describe(self) -> str:
        """A few words for the start of a run's log."""
        return str(self.config.kind)

    @property
    def device(self) -> torch.device:
        return self.output.weight.device

    @property
    def waveform_device(self) -> torch.device:
        """Where `forward` wants its waveforms."""
        return self.device
