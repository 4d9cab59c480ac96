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
    batch, frames, labels = log_probs.shape
    states = batch_states(targets, target_lengths, blank)
    index = states.expand(frames, -1, -1)
    last = 2 * target_lengths.numpy()  # each clip's last state

    # [1 + frames, batch, states]. After a clip's last frame, its paths stay in the last blank.
    emissions = torch.empty(frames + 1, *states.shape, dtype=torch.float64)
    torch.gather(log_probs.detach().transpose(0, 1).double().exp(), 2, index, out=emissions[:-1])
    for row, length in enumerate(lengths.tolist()):
        emissions[length:, row] = 0
        emissions[length:, row, last[row]] = 1
    may_skip = (states != states.roll(2, 1)).double().numpy()

    table = np.zeros(emissions.shape)
    log_scale = np.zeros(batch)
    _forward(emissions.numpy(), may_skip, table, log_scale)
    with np.errstate(all="ignore"):
        log_likelihood = (np.log(table[-1, range(batch), last]) + log_scale).sum()
    _multiply_by_backward(table, emissions.numpy(), may_skip, np.zeros((3, states.shape[1] + 2)))
    posteriors = torch.from_numpy(table)[:-1]
    occupancy = posteriors.new_zeros(frames, batch, labels).scatter_add_(2, index, posteriors)
    total = occupancy.sum(2, keepdim=True)
    if not total.min() > _MIN_TOTAL:
        return None
    is_real = torch.arange(frames)[:, None] < lengths
    gradient = (occupancy / total).where(is_real[..., None], 0).transpose(0, 1).to(log_probs.dtype)
    # The first term is zero. Its gradient is the posterior of each label at each frame.
    return -((log_probs - log_probs.detach()) * gradient).sum() - float(log_likelihood)


@compiled
def _forward(emissions: Table, may_skip: Table, table: Table, log_scale: Table) -> None:
    """Fill in the scaled forward probabilities, and the logarithm of their total scale."""
    for clip in range(len(may_skip)):
        table[0, clip, :2] = 1
        for frame in range(len(table)):
            now = table[frame, clip]
            before = table[frame - 1, clip]
            emitted = emissions[frame, clip]
            if frame:
                now[0] = before[0]
                if len(now) > 1:
                    now[1] = before[0] + before[1]
                # Shifted views, because a loop over `state - 1` would not be vectorised.
                later = now[2:]
                skips = may_skip[clip, 2:]
                one_back = before[1:]
                here = before[2:]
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
    rest = work[0, :states]  # the probability of the frames that follow, from each state
    here = work[1]
    one_on = here[1:]
    two_on = here[2:]
    skips = work[2]
    for clip in range(len(may_skip)):
        rest[:] = 1
        for state in range(states - 2):
            skips[state] = may_skip[clip, state + 2]
        for frame in range(len(table) - 1, 0, -1):
            emitted = emissions[frame, clip]
            before = table[frame - 1, clip]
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
    """Divide a row by its largest value, and give that. Near underflow, the row becomes zero."""
    largest = 0.0
    for value in row:
        largest = max(largest, value)
    for state in range(len(row)):
        row[state] /= largest if largest > _MIN_TOTAL else np.inf
    return largest
