"""Examples, padded into tensors."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from deepspeech_app.audio.samples import Samples
from deepspeech_app.models.features import Masks
from deepspeech_app.text.alphabet import Alphabet


@dataclass(frozen=True)
class Example:
    index: int
    signal: Samples
    text: str
    masks: tuple[NDArray[np.bool_], NDArray[np.bool_]] | None = None  # bands, frames
    joined: tuple[int, ...] = ()  # the clips that were appended to this one


@dataclass(frozen=True)
class Batch:
    indices: list[int]
    texts: list[str]  # normalised
    signals: Tensor  # [batch, samples]
    lengths: Tensor
    targets: Tensor  # concatenated
    target_lengths: Tensor
    masks: Masks | None

    def to(self, device: torch.device) -> "Batch":
        """The lengths stay on the CPU, where the network and CTC want them."""

        def to_device(tensor: Tensor) -> Tensor:
            return tensor.to(device, non_blocking=True)

        masks = self.masks and Masks(*map(to_device, self.masks))
        return replace(
            self, signals=to_device(self.signals), targets=to_device(self.targets), masks=masks
        )


def pad(rows: Sequence[NDArray[np.generic]], pin: bool = False) -> Tensor:
    # Filled through numpy: a torch operation would start a thread pool in each loader thread.
    shape = (len(rows), max(1, *map(len, rows)))
    padded = torch.empty(shape, dtype=torch.from_numpy(rows[0][:0].copy()).dtype, pin_memory=pin)
    for target, row in zip(padded.numpy(), rows, strict=True):
        target[: len(row)], target[len(row) :] = row, 0
    return padded


def collate(examples: list[Example], alphabet: Alphabet, pin: bool = False) -> Batch:
    """`pin` puts the large tensors in page-locked memory, so that their copy to a GPU overlaps."""
    texts = [alphabet.normalise(example.text) for example in examples]
    targets = [alphabet.encode(text) for text in texts]
    masks = [example.masks for example in examples if example.masks]
    return Batch(
        indices=[index for example in examples for index in (example.index, *example.joined)],
        texts=texts,
        signals=pad([example.signal for example in examples], pin),
        lengths=torch.tensor([len(example.signal) for example in examples]),
        targets=torch.tensor(list(itertools.chain(*targets)), dtype=torch.int64, pin_memory=pin),
        target_lengths=torch.tensor([len(target) for target in targets]),
        masks=Masks(*(pad(rows, pin) for rows in zip(*masks, strict=True))) if masks else None,
    )
