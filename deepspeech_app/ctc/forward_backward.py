"""CTC's forward-backward algorithm in scaled probabilities, for long targets on a CPU.

torch works in log space, with several calls of `exp` and `log` for each cell of the table.
Here a cell costs a few vectorised float64 products. On underflow, torch takes over.

With the gradient, on 2 cores, it is 2.8 times as fast as torch on 8 clips of 12 s, and 2.3 times on
16 nanopore chunks. On 5 clips of 3 s it is half as fast. `benchmarks/ctc_loss.py` measures this.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

Table = NDArray[np.float64]

_RESCALE_EVERY = 8  # frames
_MIN_TOTAL = 1e-140  # its square is far above 1e-308, so any underflow is negligible


def scaled_ctc_loss(
    log_probs: Tensor, lengths: Tensor, targets: Tensor, target_lengths: Tensor, blank: int
) -> Tensor | None:
    """As `ctc_loss`, or None if the result would not be exact."""
    batch, frames, _ = log_probs.shape
    labels = pad_sequence(targets.split(target_lengths.tolist()), True, blank).long()
    states = torch.full([batch, 2 * labels.shape[1] + 1], blank)
    states[:, 1::2] = labels
    index, last = states.expand(frames, -1, -1), 2 * target_lengths.numpy()

    # [1 + frames, batch, states]. After a clip's last frame, its paths stay in the last blank.
    emissions = torch.empty(frames + 1, *states.shape, dtype=torch.float64)
    torch.gather(log_probs.detach().transpose(0, 1).double().exp(), 2, index, out=emissions[:-1])
    for row, length in enumerate(lengths.tolist()):
        emissions[length:, row] = 0
        emissions[length:, row, last[row]] = 1
    may_skip = (states != states.roll(2, 1)).double().numpy()

    with np.errstate(all="ignore"):
        table, log_scale = _forward(emissions.numpy(), may_skip)
        log_likelihood = (np.log(table[-1, range(batch), last]) + log_scale).sum()
        _multiply_by_backward(table, emissions.numpy(), may_skip)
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


def _forward(emissions: Table, may_skip: Table) -> tuple[Table, Table]:
    """The scaled forward probabilities, and the logarithm of their total scale."""
    table, log_scale = np.empty_like(emissions), np.zeros(emissions.shape[1])
    padded = np.zeros((emissions.shape[1], 2 + emissions.shape[2]))
    two_back, one_back, here = padded[:, :-2], padded[:, 1:-1], padded[:, 2:]
    here[:, 0] = 1
    for frame, now in enumerate(table):
        np.multiply(two_back, may_skip, out=now)
        now += one_back
        now += here
        now *= emissions[frame]
        if frame % _RESCALE_EVERY == 0:
            log_scale += np.log(_rescale(now))
        here[:] = now
    return table, log_scale


def _multiply_by_backward(table: Table, emissions: Table, may_skip: Table) -> None:
    """Multiply the table by the backward probabilities, up to one factor for each frame."""
    padded = np.zeros((emissions.shape[1], emissions.shape[2] + 2))
    here, one_on, two_on = padded[:, :-2], padded[:, 1:-1], padded[:, 2:]
    may_skip, rest = np.roll(may_skip, -2, 1), np.ones_like(may_skip)
    for frame in range(len(table) - 1, 0, -1):
        np.multiply(rest, emissions[frame], out=here)
        np.multiply(two_on, may_skip, out=rest)
        rest += one_on
        rest += here
        if frame % _RESCALE_EVERY == 0:
            _rescale(rest)
        table[frame - 1] *= rest


def _rescale(rows: Table) -> Table:
    """A row that has nearly underflowed becomes zero, so that the caller detects it."""
    largest: Table = rows.max(1)
    rows /= np.where(largest > _MIN_TOTAL, largest, np.inf)[:, None]
    return largest
