"""The states of CTC's table for a batch, which both of our forward-backward passes use."""

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence


def batch_states(targets: Tensor, target_lengths: Tensor, blank: int) -> Tensor:
    """[batch, states]: each target with a blank around every label, padded with blanks."""
    labels = pad_sequence(targets.split(target_lengths.tolist()), True, blank).long()
    states = torch.full([len(labels), 2 * labels.shape[1] + 1], blank)
    states[:, 1::2] = labels
    return states
