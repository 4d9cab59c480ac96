"""What training minimises: the sum of a few named loss terms."""

from collections.abc import Callable

import torch
from torch import Tensor

from deepspeech_app.config.train import TrainingConfig
from deepspeech_app.ctc.loss import consistency_loss, ctc_loss, smoothing_loss
from deepspeech_app.data.batch import Batch
from deepspeech_app.models.base import ModelOutput

LossTerm = Callable[[ModelOutput, Batch], Tensor]  # gives a sum over the batch
Objective = dict[str, LossTerm]  # by its name in metrics.jsonl, which ends in "loss"

VALIDATION_TERM = "ctc_loss"  # the others only shape training, so runs stay comparable

_CONSISTENCY_WEIGHT = 0.2


def build_objective(config: TrainingConfig, blank: int, has_twins: bool = False) -> Objective:
    """The CTC loss, and the other terms that `config` turns on."""
    smoothing_weights = config.blank_smoothing, config.label_smoothing

    def ctc(output: ModelOutput, batch: Batch) -> Tensor:
        parts = output.log_probs, output.lengths, batch.targets, batch.target_lengths
        if not output.twin:
            return ctc_loss(*parts, blank)
        # One call for both, since each waits for a GPU.
        log_probs = torch.cat([output.log_probs, output.twin.log_probs])
        lengths, targets, target_lengths = (part.repeat(2) for part in parts[1:])
        return ctc_loss(log_probs, lengths, targets, target_lengths, blank) / 2

    def consistency(output: ModelOutput, batch: Batch) -> Tensor:
        assert output.twin
        loss = consistency_loss(output.log_probs, output.twin.log_probs, output.lengths)
        return _CONSISTENCY_WEIGHT * loss

    def smoothing(output: ModelOutput, batch: Batch) -> Tensor:
        return smoothing_loss(
            output.log_probs, output.lengths, batch.target_lengths, blank, smoothing_weights
        )

    objective: Objective = {"ctc_loss": ctc}
    if has_twins:
        objective["consistency_loss"] = consistency
    if any(smoothing_weights):
        objective["smoothing_loss"] = smoothing
    return objective
