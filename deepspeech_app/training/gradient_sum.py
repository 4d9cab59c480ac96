"""Adding up the gradients of a step's micro-batches, across ranks.

Floating-point addition depends on its order, and training magnifies the last bit. One rank adds
micro-batches 0, 1, 2, ... in turn, so several ranks must add them in that same order.
That costs an all-to-all for each round and an all-gather for each step, neither of which overlaps
with the backward pass. Sharded gradients are left to FSDP.
"""

import torch
from torch import Tensor, distributed, nn

from deepspeech_app.tensors import is_sharded
from deepspeech_app.training.ranks import Ranks, peer_errors


class GradientSum:
    """One step's sum. In each round, a rank runs the backward pass of at most one micro-batch."""

    def __init__(self, model: nn.Module, ranks: Ranks, ordered: bool) -> None:
        self._parameters = [p for p in model.parameters() if p.requires_grad and not is_sharded(p)]
        self._ranks = ranks if self._parameters else Ranks(ranks.device)  # FSDP may have them all
        self._ordered = ordered
        self._total: Tensor | None = None  # this rank's slice of the sum

    def end_round(self) -> None:
        """Each rank gets one slice of everyone's gradient, and adds those in the order of rank."""
        if self._ranks.size == 1 or not self._ordered:
            return  # autograd accumulates
        local = self._take_gradients()
        slices = torch.empty_like(local)
        with peer_errors():
            distributed.all_to_all_single(slices, local)
        for part in slices.chunk(self._ranks.size):
            self._total = part if self._total is None else self._total.add_(part)

    def finish(self) -> None:
        """Leave the whole sum in every parameter's `grad`."""
        if self._ranks.size == 1:
            self._gradients_or_zeros()  # as several ranks would, so that weight decay applies alike
            return
        if self._total is None:
            total = self._ranks.sum_(self._take_gradients())
        else:
            total = self._total.new_empty(self._ranks.size * len(self._total))
            with peer_errors():
                distributed.all_gather(list(total.chunk(self._ranks.size)), self._total)
        sizes = [parameter.numel() for parameter in self._parameters]
        for parameter, part in zip(self._parameters, total[: sum(sizes)].split(sizes), strict=True):
            parameter.grad = part.view_as(parameter)

    def _gradients_or_zeros(self) -> list[Tensor]:
        gradients = []
        for parameter in self._parameters:
            if parameter.grad is None:
                parameter.grad = torch.zeros_like(parameter)
            gradients.append(parameter.grad)
        return gradients

    def _take_gradients(self) -> Tensor:
        """As one vector that divides evenly among the ranks."""
        parts = [gradient.flatten() for gradient in self._gradients_or_zeros()]
        padding = parts[0].new_zeros(-sum(map(len, parts)) % self._ranks.size)
        for parameter in self._parameters:
            parameter.grad = None
        return torch.cat([*parts, padding])
