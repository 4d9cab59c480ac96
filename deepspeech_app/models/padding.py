"""Which frames of a padded batch are real.

Lengths stay on the CPU, so nothing here waits for the device.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from deepspeech_app.tensors import to_device

Move = Callable[[Tensor], Tensor]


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
    def count(self) -> int:
        """The real frames of all clips."""
        return int(self.lengths.sum())

    @cached_property
    def packing(self) -> "Packing":
        """Takes the real frames out of a batch, and puts them back."""
        return Packing(self._real, self.device)

    @cached_property
    def _reversed_rows(self) -> Tensor:
        """A permutation of [batch * frames] that reverses each sequence inside its own length."""
        time = torch.arange(self.frames)
        source = torch.where(self._real, self.lengths[:, None] - 1 - time, time)
        first_rows = self.frames * torch.arange(source.shape[0])
        return to_device((source + first_rows[:, None]).flatten(), self.device)

    @cached_property
    def real_rows(self) -> Tensor:
        """The real frames' positions in the flattened [batch * frames], on the CPU."""
        return self._real.flatten().nonzero().squeeze(1)

    def spread_rows(self, most: int) -> Tensor:
        """Evenly spaced ones of those, on the device."""
        rows = self.real_rows
        return to_device(rows[:: 1 + len(rows) // most].contiguous(), self.device)

    def zero(self, x: Tensor) -> Tensor:
        """Clear the padded frames of [batch, frames, ...]."""
        return x * self.real[(..., *[None] * (x.dim() - 2))]

    def reverse(self, x: Tensor) -> Tensor:
        """Reverse each sequence of [batch, frames, features], leaving its padding last."""
        return x.flatten(0, 1).index_select(0, self._reversed_rows).view_as(x)


class Packing:
    """A batch's real frames as rows, in the order of torch's packed sequences.

    On a GPU, the gradient of torch's own packing launches a copy for every frame, and a repeatable
    gradient of `index_select` sorts the indices. Here, each move is the other's gradient.
    """

    def __init__(self, real: Tensor, device: torch.device) -> None:
        """`real` is [batch, frames], on the CPU."""
        longest_first = real.sum(1).argsort(descending=True, stable=True)
        by_frame = real[longest_first].T
        rows = torch.arange(real.numel()).view_as(real)[longest_first].T[by_frame]
        places = torch.zeros(real.numel(), dtype=torch.long)
        places[rows] = torch.arange(len(rows))
        clips = by_frame.sum(1)
        self.batch_sizes = clips[clips > 0]  # the clips that reach each frame
        self._rows = to_device(rows, device)  # in the flattened [batch * frames]
        self._places = to_device(places, device)
        self._is_padding = to_device(~real.flatten(), device)
        self._shape = real.shape

    def pack(self, x: Tensor) -> Tensor:
        """[batch, frames, ...] to [real frames, ...]."""
        return _move(x.flatten(0, 1), self._take, self._put_back)

    def unpack(self, packed: Tensor) -> Tensor:
        """[real frames, ...] to [batch, frames, ...], with zeros in the padding."""
        return _move(packed, self._put_back, self._take).view(*self._shape, *packed.shape[1:])

    def _take(self, x: Tensor) -> Tensor:
        return x.index_select(0, self._rows)

    def _put_back(self, packed: Tensor) -> Tensor:
        x = packed.index_select(0, self._places)
        return x.masked_fill_(self._is_padding.view(-1, *[1] * (x.dim() - 1)), 0)


class _Move(torch.autograd.Function):
    """Moves rows by one function, and their gradient back by another."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, move: Move, move_back: Move) -> Tensor:
        ctx.move_back = move_back
        return move(x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return ctx.move_back(gradient), None, None


_move: Callable[[Tensor, Move, Move], Tensor] = _Move.apply
