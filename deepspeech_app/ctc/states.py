"""The states of CTC's table for a batch, which both of our forward-backward passes use."""

import numpy as np
import torch
from torch import Tensor


def batch_states(targets: Tensor, target_lengths: Tensor, blank: int) -> Tensor:
    """[batch, states]: each target with a blank around every label, padded with blanks."""
    counts = target_lengths.numpy()
    states = np.full((len(counts), 2 * counts.max() + 1), blank, np.int64)
    is_label = np.arange(counts.max()) < counts[:, None]
    states[:, 1::2][is_label] = targets.numpy()
    return torch.from_numpy(states)
