"""The CTC loss, always in float32 or better."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional


def frames_needed(labels: Sequence[object]) -> int:
    """CTC spends a frame on each label, and a blank between two that are the same."""
    return len(labels) + sum(a == b for a, b in itertools.pairwise(labels))


def log_probabilities(logits: Tensor) -> Tensor:
    return logits.to(torch.promote_types(logits.dtype, torch.float32)).log_softmax(-1)


def ctc_loss(
    log_probs: Tensor, lengths: Tensor, targets: Tensor, target_lengths: Tensor, blank: int
) -> Tensor:
    """The loss summed over a batch of [batch, frames, labels]; `targets` are concatenated."""
    device = log_probs.device
    where = device if device.type == "cuda" else "cpu"  # not every accelerator has the kernel
    loss = functional.ctc_loss(
        log_probs.transpose(0, 1).to(where),
        targets.to(where),
        lengths,
        target_lengths,
        blank=blank,
        reduction="sum",
        zero_infinity=True,  # validation keeps clips that are too short for their text
    )
    return loss.to(device)
