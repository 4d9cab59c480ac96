"""CTC's forward-backward algorithm in scaled probabilities, for long targets on a CPU.

torch works in log space, with several calls of `exp` and `log` for each cell of the table.
Here a cell costs a few vectorised float64 products. On underflow, torch takes over.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from deepspeech_app.compiled import compiled
from deepspeech_app.ctc.states import batch_states

Table = NDArray[np.float64]

_RESCALE_EVERY = 8  # frames
_MIN_TOTAL = 1e-140  # its square is far above 1e-308, so any underflow is negligible


def scaled_ctc_loss(
    log_probs: Tensor, lengths: Tensor, targets: Tensor, target_lengths: Tensor, blank: int
) -> Tensor | None:
    """As `ctc_loss`, or None if the result would not be exact."""
    batch, frames, _ = log_probs.shape
    states = batch_states(targets, target_lengths, blank)
    index, last = states.expand(frames, -1, -1), 2 * target_lengths.numpy()

    # [1 + frames, batch, states]. After a clip's last frame, its paths stay in the last blank.
    emissions = torch.empty(frames + 1, *states.shape, dtype=torch.float64)
    torch.gather(log_probs.detach().transpose(0, 1).double().exp(), 2, index, out=emissions[:-1])
    for row, length in enumerate(lengths.tolist()):
        emissions[length:, row] = 0
        emissions[length:, row, last[row]] = 1
    may_skip = (states != states.roll(2, 1)).double().numpy()

    table, log_scale = np.zeros(emissions.shape), np.zeros(batch)
    _forward(emissions.numpy(), may_skip, table, log_scale)
    with np.errstate(all="ignore"):
        log_likelihood = (np.log(table[-1, range(batch), last]) + log_scale).sum()
    _multiply_by_backward(table, emissions.numpy(), may_skip, np.zeros((3, states.shape[1] + 2)))
    posteriors = torch.from_numpy(table)[:-1]
    occupancy = posteriors.new_zeros(frames, batch, log_probs.shape[2]).scatter_add_(
        2, index, posteriors
    )
    total = occupancy.sum(2, keepdim=True)
    if not total.min() > _MIN_TOTAL:
        return None
    is_real = torch.arange(frames)[:, None] < lengths
    gradient = (occupancy / total * is_real[..., None]).transpose(0, 1).to(log_probs.dtype)
    # The first term is zero. Its gradient is the posterior of each label at each frame.
    return -((log_probs - log_probs.detach()) * gradient).sum() - float(log_likelihood)


@compiled
def _forward(emissions: Table, may_skip: Table, table: Table, log_scale: Table) -> None:
    """Fill in the scaled forward probabilities, and the logarithm of their total scale."""
    for clip in range(len(may_skip)):
        table[0, clip, :2] = 1
        for frame in range(len(table)):
            now, before, emitted = (
                table[frame, clip],
                table[frame - 1, clip],
                emissions[frame, clip],
            )
            if frame:
                now[0] = before[0]
                if len(now) > 1:
                    now[1] = before[0] + before[1]
                later, skips, one_back, here = now[2:], may_skip[clip, 2:], before[1:], before[2:]
                for state in range(len(later)):
                    later[state] = before[state] * skips[state] + one_back[state] + here[state]
            for state in range(len(now)):
                now[state] *= emitted[state]
            if frame % _RESCALE_EVERY == 0:
                log_scale[clip] += np.log(_rescale(now))


@compiled
def _multiply_by_backward(table: Table, emissions: Table, may_skip: Table, work: Table) -> None:
    """Multiply the table by the backward probabilities, up to one factor for each frame."""
    states = table.shape[2]
    rest, here, one_on, two_on, skips = work[0, :states], work[1], work[1, 1:], work[1, 2:], work[2]
    for clip in range(len(may_skip)):
        rest[:] = 1
        for state in range(states - 2):
            skips[state] = may_skip[clip, state + 2]
        for frame in range(len(table) - 1, 0, -1):
            emitted, before = emissions[frame, clip], table[frame - 1, clip]
            for state in range(states):
                here[state] = rest[state] * emitted[state]
            for state in range(states):
                rest[state] = two_on[state] * skips[state] + one_on[state] + here[state]
            if frame % _RESCALE_EVERY == 0:
                _rescale(rest)
            for state in range(states):
                before[state] *= rest[state]


@compiled
def _rescale(row: Table) -> float:
    """A row that has nearly underflowed becomes zero, so that the caller detects it."""
    largest = 0.0
    for value in row:
        largest = max(largest, value)
    for state in range(len(row)):
        row[state] /= largest if largest > _MIN_TOTAL else np.inf
    return largest
