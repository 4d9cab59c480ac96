"""Examples, padded into tensors."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from deepspeech_app.audio.samples import Samples
from deepspeech_app.models.base import AcousticModel, Audio, Joins
from deepspeech_app.models.features import Masks
from deepspeech_app.tensors import padded_length, to_device
from deepspeech_app.text.alphabet import Alphabet


@dataclass(frozen=True)
class Example:
    """A clip's signal, as the model is to hear it."""

    index: int
    signal: Samples
    text: str
    masks: tuple[NDArray[np.bool_], NDArray[np.bool_]] | None = None  # bands, frames
    joined: tuple[int, ...] = ()  # the clips that were appended to this one
    joins: tuple[int, ...] = ()  # the samples at which they begin


@dataclass(frozen=True)
class Batch:
    """Examples as tensors: what a model and a loss term are given."""

    indices: list[int]
    texts: list[str]  # normalised
    signals: Tensor  # [batch, samples]
    lengths: Tensor
    targets: Tensor  # concatenated
    target_lengths: Tensor
    masks: Masks | None
    joins: Joins = ()

    @property
    def audio(self) -> Audio:
        return Audio(self.signals, self.lengths, self.joins)

    def to(self, model: AcousticModel) -> "Batch":
        """Move the inputs to the model. Lengths and targets stay on the CPU, as CTC wants them."""
        masks = self.masks and Masks(*(to_device(mask, model.device) for mask in self.masks))
        return replace(self, signals=to_device(self.signals, model.waveform_device), masks=masks)


def pad(rows: Sequence[NDArray[np.generic]], length: int = 1, pin: bool = False) -> Tensor:
    """Stack rows, with zeros up to `length` at least. `pin` saves a copy on the way to CUDA."""
    # Filled through numpy: a torch operation would start a thread pool in each loader thread.
    shape = (len(rows), max(1, length, *map(len, rows)))
    dtype = torch.from_numpy(rows[0][:0].copy()).dtype
    padded = torch.empty(shape, dtype=dtype, pin_memory=pin)
    for target, row in zip(padded.numpy(), rows, strict=True):
        target[: len(row)] = row
        target[len(row) :] = 0
    return padded


def pad_signals(signals: Sequence[Samples], device: torch.device) -> Tensor:
    """Stack signals on the CPU, in a shape that suits `device`."""
    length = padded_length(max(map(len, signals)), device)
    if device.type != "cuda":
        return pad(signals, length)
    with torch.cuda.device(device):  # or a loader thread would start CUDA on the first GPU too
        return pad(signals, length, pin=True)


def collate(
    examples: list[Example], alphabet: Alphabet, model: AcousticModel, device: torch.device
) -> Batch:
    """Pad the examples, and turn their texts into labels."""
    texts = [alphabet.normalise(example.text) for example in examples]
    targets = [alphabet.encode(text) for text in texts]
    signals = pad_signals([example.signal for example in examples], device)
    masks = None
    if drawn := [example.masks for example in examples if example.masks]:
        bands, frames = zip(*drawn, strict=True)
        _, padded_frames, _ = model.mask_shape(signals.shape[1])
        masks = Masks(pad(bands), pad(frames, padded_frames))
    return Batch(
        indices=[index for example in examples for index in (example.index, *example.joined)],
        texts=texts,
        signals=signals,
        lengths=torch.tensor([len(example.signal) for example in examples]),
        targets=torch.tensor(list(itertools.chain(*targets)), dtype=torch.int64),
        target_lengths=torch.tensor([len(target) for target in targets]),
        masks=masks,
        joins=[example.joins for example in examples],
    )
