"""The CTC loss on an accelerator, with a gradient that is the same at every run.

torch's own gradient is summed with atomic adds, but its forward kernel has none. Run on reversed
frames and labels, that kernel gives the backward probabilities too, and so the gradient.
"""

import torch
from torch import Tensor

from deepspeech_app.ctc.states import batch_states
from deepspeech_app.tensors import to_device


def device_ctc_loss(
    log_probs: Tensor, lengths: Tensor, targets: Tensor, target_lengths: Tensor, blank: int
) -> Tensor:
    """As `ctc_loss`. All but `log_probs` are on the CPU."""
    with torch.no_grad():
        losses, posteriors = _forward_backward(log_probs, lengths, targets, target_lengths, blank)
    # The second term is zero. Its gradient is the posterior of each label at each frame.
    return losses.sum() - ((log_probs - log_probs.detach()) * posteriors).sum()


def _forward_backward(
    log_probs: Tensor, lengths: Tensor, targets: Tensor, target_lengths: Tensor, blank: int
) -> tuple[Tensor, Tensor]:
    """Each clip's loss, and [batch, frames, labels] posteriors. An impossible clip has zeros."""
    device = log_probs.device
    batch, frames, labels = log_probs.shape
    states = to_device(batch_states(targets, target_lengths, blank), device)
    # Counted from each clip's own end, so they are negative in the padding.
    frames_back = to_device(lengths[:, None] - 1 - torch.arange(frames), device)
    states_back = to_device(2 * target_lengths[:, None] - torch.arange(states.shape[1]), device)
    clips = torch.arange(batch, device=device)[:, None]

    # One call does both directions. It waits for the device, to copy the lengths there.
    losses, tables = torch._ctc_loss(
        torch.cat([log_probs, log_probs[clips, frames_back]]).transpose(0, 1),
        torch.cat([states, states[clips, states_back]])[:, 1::2],
        2 * lengths.tolist(),
        2 * target_lengths.tolist(),
        blank,
    )
    alphas, reversed_betas = tables.chunk(2)
    betas = reversed_betas[clips[..., None], frames_back[..., None], states_back[:, None]]
    emissions = log_probs.gather(2, states[:, None].expand_as(alphas))  # which both tables count
    scores = (alphas + betas - emissions).masked_fill(states_back[:, None] < 0, -torch.inf)

    losses = losses[:batch]
    is_impossible = losses.isposinf()  # a NaN stays, so that its step is skipped
    is_unused = (frames_back < 0) | is_impossible[:, None]
    of_states = scores.softmax(2).masked_fill(is_unused[..., None], 0)
    # A product adds up each label's states in a fixed order, which `scatter_add` would not.
    is_label = states[..., None] == torch.arange(labels, device=device)
    return losses.masked_fill(is_impossible, 0), of_states @ is_label.to(of_states.dtype)
