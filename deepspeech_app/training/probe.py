"""A probe: a tiny CTC model that shows, in seconds, how much of a text some features hold."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from deepspeech_app.ctc.loss import ctc_loss
from deepspeech_app.data.plan import BatchBudget, plan
from deepspeech_app.training.optimizers import Muon

_WIDTH = 48
_CONTEXT_FRAMES = 5
_DROPOUT = 0.2
_EPOCHS = 6
_BATCH_FRAMES = 400
_LEARNING_RATE = 1e-2
_WARMUP = 0.05
_BLANK_BIAS = 4.0  # without it, about half of all probes never find the alignment
_SEED = 0  # not the run's, so that the jobs of a sweep choose alike


class Sample(NamedTuple):
    """A clip's features, and its labels."""

    features: Tensor  # [frames, width]
    labels: list[int]


class _Probe(nn.Module):
    def __init__(self, train: Sequence[Sample], labels: int, blank: int) -> None:
        super().__init__()
        frames = torch.cat([sample.features for sample in train]).float()
        self.blank = blank
        self.mean = frames.mean(0)
        self.deviation = frames.std(0) + 1e-3
        self.project = nn.Linear(frames.shape[1], _WIDTH)
        self.context = nn.Conv1d(_WIDTH, _WIDTH, _CONTEXT_FRAMES, padding="same")
        self.activate = nn.Sequential(nn.GELU(), nn.Dropout(_DROPOUT))
        self.output = nn.Linear(_WIDTH, labels)
        self.output.bias.data[blank] += _BLANK_BIAS

    def forward(self, samples: Sequence[Sample]) -> Tensor:
        """The loss, summed over the samples. They are run end to end, which needs no padding."""
        x = (torch.cat([sample.features for sample in samples]) - self.mean) / self.deviation
        x = self.activate(self.project(x))
        x = self.activate(self.context(x.T).T)
        lengths = [len(sample.features) for sample in samples]
        log_probs = self.output(x).log_softmax(1).split(lengths)
        return ctc_loss(
            nn.utils.rnn.pad_sequence(list(log_probs), batch_first=True),
            torch.tensor(lengths),
            torch.tensor([label for each in samples for label in each.labels], dtype=torch.long),
            torch.tensor([len(sample.labels) for sample in samples]),
            self.blank,
        )


def probe_loss(
    train: Sequence[Sample], held_out: Sequence[Sample], labels: int, blank: int
) -> float:
    """Train a probe on the CPU, and give its loss for each label of `held_out`."""
    torch.default_generator.manual_seed(_SEED)
    probe = _Probe(train, labels, blank)
    matrices = [probe.project.weight, probe.context.weight]
    optimizer = Muon([{"params": probe.parameters()}], matrices, weight_decay=0.1, fused=True)
    frames = np.array([len(sample.features) for sample in train], float)
    epochs = [plan(frames, _SEED, 1 + n, BatchBudget(_BATCH_FRAMES)) for n in range(_EPOCHS)]
    batches = [rows for steps in epochs for [rows] in steps]
    for number, rows in enumerate(batches, 1):
        done = number / len(batches)
        share = min(done / _WARMUP, (1 - done) / (1 - _WARMUP))
        optimizer.param_groups[0]["lr"] = _LEARNING_RATE * share
        optimizer.zero_grad()
        probe([train[row] for row in rows]).backward()
        optimizer.step()
    probe.eval()
    with torch.no_grad():
        total = sum(float(probe([sample])) for sample in held_out)
    return total / max(1, sum(len(sample.labels) for sample in held_out))
