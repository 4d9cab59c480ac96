"""CTC's forward-backward algorithm in plain tensor operations, for accelerators.

torch's CUDA kernel copies the lengths to the device in each pass, and every copy waits for it.
Its gradient is not repeatable either, and other accelerators have no kernel.
"""

import torch
from torch import Tensor
from torch.nn import functional

from deepspeech_app.ctc.states import batch_states
from deepspeech_app.tensors import to_device

_NEVER = -1e30  # a finite log(0), so that no sum or difference is NaN


def device_ctc_loss(
    log_probs: Tensor, lengths: Tensor, targets: Tensor, target_lengths: Tensor, blank: int
) -> Tensor:
    """As `ctc_loss`. All but `log_probs` are on the CPU."""
    frames = log_probs.shape[1]
    states = batch_states(targets, target_lengths, blank)
    is_last = torch.arange(states.shape[1]) == 2 * target_lengths[:, None]
    # One frame more than the longest clip, so that every path ends in its last blank.
    is_real = torch.arange(frames + 1) < lengths[:, None]
    states, is_last, is_real = (to_device(x, log_probs.device) for x in (states, is_last, is_real))

    chosen = log_probs.gather(2, states[:, None].expand(-1, frames, -1))
    with torch.no_grad():
        at_end = torch.where(is_last, 0, _NEVER).to(chosen)
        emissions = functional.pad(chosen, (0, 0, 0, 1)).where(is_real[..., None], at_end[:, None])
        at_start = torch.full_like(at_end, _NEVER)
        at_start[:, 0].zero_()
        # The backward pass is a forward pass over reversed frames and states, so both run at once.
        alphas, betas = _forward(
            torch.cat([emissions, emissions.flip(1, 2)]),
            torch.cat([states, states.flip(1)]),
            torch.cat([at_start, at_end.flip(1)]),
        ).chunk(2)
        log_likelihood = (alphas[:, -1] + at_end).amax(1)
        is_possible = ~(log_likelihood < _NEVER / 2)  # a NaN stays, so that its step is skipped
        posteriors = (alphas + betas.flip(1, 2) - emissions).softmax(2)
        posteriors = posteriors.where((is_real & is_possible[:, None])[..., None], 0)[:, :-1]
    # The first term is zero. Its gradient is the posterior of each state at each frame.
    return -((chosen - chosen.detach()) * posteriors).sum() - (log_likelihood * is_possible).sum()


def _forward(emissions: Tensor, states: Tensor, start: Tensor) -> Tensor:
    """[batch, frames, states]: the log-probability of all paths up to each cell."""
    batch, frames, size = emissions.shape
    skip_cost = torch.where(states != states.roll(2, 1), 0, _NEVER).to(emissions)
    table = emissions.new_full([1 + frames, batch, 2 + size], _NEVER)
    table[0, :, 2:] = start
    skip, advance, stay = (table[:, :, n : n + size].unbind() for n in range(3))
    for frame, emission in enumerate(emissions.unbind(1)):
        arriving = stay[frame].logaddexp(advance[frame]).logaddexp(skip[frame] + skip_cost)
        torch.add(arriving, emission, out=stay[frame + 1])
    return table[1:, :, 2:].transpose(0, 1)
