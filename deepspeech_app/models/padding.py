"""Which frames of a padded batch are real.

Lengths stay on the CPU, so nothing here waits for the device.
"""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from deepspeech_app.tensors import to_device


@dataclass
class Padding:
    """A batch's lengths, and the masks and indices that follow from them, each made once."""

    lengths: Tensor  # [batch]
    frames: int
    device: torch.device

    @cached_property
    def _real(self) -> Tensor:
        return torch.arange(self.frames) < self.lengths[:, None]

    @cached_property
    def real(self) -> Tensor:
        """[batch, frames]: true where a frame holds signal."""
        return to_device(self._real, self.device)

    @cached_property
    def real_rows(self) -> Tensor:
        """The real frames' positions in the flattened [batch * frames]."""
        return to_device(self._real.flatten().nonzero().squeeze(1), self.device)

    @cached_property
    def _reversed_rows(self) -> Tensor:
        """A permutation of [batch * frames] that reverses each sequence inside its own length."""
        time = torch.arange(self.frames)
        source = torch.where(self._real, self.lengths[:, None] - 1 - time, time)
        first_rows = self.frames * torch.arange(source.shape[0])
        return to_device((source + first_rows[:, None]).flatten(), self.device)

    def zero(self, x: Tensor) -> Tensor:
        """Clear the padded frames of [batch, frames, ...]."""
        return x * self.real[(..., *[None] * (x.dim() - 2))]

    def reverse(self, x: Tensor) -> Tensor:
        """Reverse each sequence of [batch, frames, features], leaving its padding last."""
        return x.flatten(0, 1).index_select(0, self._reversed_rows).view_as(x)
