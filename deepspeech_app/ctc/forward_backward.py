"""CTC's two sweeps in plain probabilities, for long targets on a CPU.

torch works in logarithms, with several calls of `exp` and `log` for each cell of the table.
Here a cell costs a few vectorised float64 products. Their range can run out, which is detected.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

Table = NDArray[np.float64]

_RESCALE_EVERY = 8  # frames
_LEAST_OVERLAP = 1e-140  # its square is far above 1e-308, so what underflowed cannot matter


def loss_by_products(
    log_probs: Tensor, lengths: Tensor, targets: Tensor, target_lengths: Tensor, blank: int
) -> Tensor | None:
    """As `ctc_loss`, or None if the result would not be exact."""
    batch, frames, _ = log_probs.shape
    labels = pad_sequence(targets.split(target_lengths.tolist()), True, blank).long()
    states = torch.full([batch, 2 * labels.shape[1] + 1], blank)
    states[:, 1::2] = labels
    index, last = states.expand(frames, -1, -1), 2 * target_lengths.numpy()

    # [1 + frames, batch, states]. After its last frame, a path can only rest in its last blank.
    emitted = torch.empty(frames + 1, *states.shape, dtype=torch.float64)
    torch.gather(log_probs.detach().transpose(0, 1).double().exp(), 2, index, out=emitted[:-1])
    for row, length in enumerate(lengths.tolist()):
        emitted[length:, row] = 0
        emitted[length:, row, last[row]] = 1
    may_skip = (states != states.roll(2, 1)).double().numpy()

    with np.errstate(all="ignore"):
        table, log_scale = _forwards(emitted.numpy(), may_skip)
        log_likelihood = (np.log(table[-1, range(batch), last]) + log_scale).sum()
        _times_backwards(table, emitted.numpy(), may_skip)
    shares = torch.from_numpy(table)[:-1]
    visits = shares.new_zeros(frames, batch, log_probs.shape[2]).scatter_add_(2, index, shares)
    overlap = visits.sum(2, keepdim=True)
    if not overlap.min() > _LEAST_OVERLAP:
        return None
    is_real = torch.arange(frames)[:, None] < lengths
    gradient = (visits / overlap * is_real[..., None]).transpose(0, 1).to(log_probs.dtype)
    # Zero in value; its gradient is the share of the paths that take each label at each frame.
    return -((log_probs - log_probs.detach()) * gradient).sum() - float(log_likelihood)


def _forwards(emitted: Table, may_skip: Table) -> tuple[Table, Table]:
    """Each state's probability after each frame, and the logarithm of what was divided out."""
    table, log_scale = np.empty_like(emitted), np.zeros(emitted.shape[1])
    margined = np.zeros((emitted.shape[1], 2 + emitted.shape[2]))
    two_back, one_back, here = margined[:, :-2], margined[:, 1:-1], margined[:, 2:]
    here[:, 0] = 1
    for frame, now in enumerate(table):
        np.multiply(two_back, may_skip, out=now)
        now += one_back
        now += here
        now *= emitted[frame]
        if frame % _RESCALE_EVERY == 0:
            log_scale += np.log(_rescale(now))
        here[:] = now
    return table, log_scale


def _times_backwards(table: Table, emitted: Table, may_skip: Table) -> None:
    """Multiply each cell by the probability of finishing from there, up to a factor a frame."""
    margined = np.zeros((emitted.shape[1], emitted.shape[2] + 2))
    here, one_on, two_on = margined[:, :-2], margined[:, 1:-1], margined[:, 2:]
    may_skip, rest = np.roll(may_skip, -2, 1), np.ones_like(may_skip)
    for frame in range(len(table) - 1, 0, -1):
        np.multiply(rest, emitted[frame], out=here)
        np.multiply(two_on, may_skip, out=rest)
        rest += one_on
        rest += here
        if frame % _RESCALE_EVERY == 0:
            _rescale(rest)
        table[frame - 1] *= rest


def _rescale(rows: Table) -> Table:
    """A row that has all but vanished is not brought back, so that the loss of range shows."""
    largest: Table = rows.max(1)
    rows /= np.where(largest > _LEAST_OVERLAP, largest, np.inf)[:, None]
    return largest
