"""The CTC loss, always in float32 or better."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from deepspeech_app.ctc.device_loss import device_ctc_loss
from deepspeech_app.tensors import to_device

Weights = tuple[float, float]  # of label smoothing: the blank's, and all other labels' together

LONG_TARGET = 32  # labels; below this, torch's loss is as quick as ours, and needs no numba


def frames_needed(labels: Sequence[object]) -> int:
    """The fewest frames for a text: one for each label, and a blank between repeated ones."""
    return len(labels) + sum(a == b for a, b in itertools.pairwise(labels))


def log_probabilities(logits: Tensor) -> Tensor:
    """Normalise logits over their last dimension, in float32 or better."""
    return logits.to(torch.promote_types(logits.dtype, torch.float32)).log_softmax(-1)


def ctc_loss(
    log_probs: Tensor, lengths: Tensor, targets: Tensor, target_lengths: Tensor, blank: int
) -> Tensor:
    """The loss summed over a batch of [batch, frames, labels]; `targets` are concatenated."""
    if log_probs.is_mps:  # torch has no kernel there
        on_cpu = ctc_loss(log_probs.cpu(), lengths, targets, target_lengths, blank)
        return on_cpu.to(log_probs.device)
    if not log_probs.is_cpu:
        return device_ctc_loss(log_probs, lengths, targets, target_lengths, blank)
    if log_probs.requires_grad and target_lengths.max() >= LONG_TARGET:
        # Imported here because numba takes time and memory that inference does not need.
        from deepspeech_app.ctc.forward_backward import scaled_ctc_loss

        fast = scaled_ctc_loss(log_probs, lengths, targets, target_lengths, blank)
        if fast is not None:
            return fast
    return functional.ctc_loss(
        log_probs.transpose(0, 1),
        targets,
        lengths,
        target_lengths,
        blank=blank,
        reduction="sum",
        zero_infinity=True,  # validation keeps clips that are too short for their text
    )


def consistency_loss(first: Tensor, second: Tensor, lengths: Tensor) -> Tensor:
    """How far two passes over a batch disagree, summed over its frames (Yao et al., 2024).

    Each is drawn to the other, by the mean of the two Kullback-Leibler divergences.
    """
    is_real = to_device(torch.arange(first.shape[1]) < lengths[:, None], first.device)
    divergences = [
        functional.kl_div(ours, theirs.detach(), reduction="none", log_target=True).sum(2)
        for ours, theirs in ((first, second), (second, first))
    ]
    return (is_real * (divergences[0] + divergences[1])).sum() / 2


def smoothing_loss(
    log_probs: Tensor, lengths: Tensor, target_lengths: Tensor, blank: int, weights: Weights
) -> Tensor:
    """Bonito's label smoothing, summed over a batch.

    Bonito adds a mean over frames and labels to a CTC loss per target label. Our CTC loss is per
    utterance, so the mean is multiplied by the target's length, to keep the same balance.
    """
    _, frames, labels = log_probs.shape
    blank_weight, others_weight = weights
    per_label = torch.full([labels], others_weight / (labels - 1))
    per_label[blank] = blank_weight
    is_real = torch.arange(frames) < lengths[:, None]
    per_frame = torch.where(is_real, (target_lengths / (lengths * labels))[:, None], 0)
    per_label = to_device(per_label.to(log_probs.dtype), log_probs.device)
    per_frame = to_device(per_frame.to(log_probs.dtype), log_probs.device)
    return -(log_probs @ per_label * per_frame).sum()
