"""Trying a new run's largest batches before step 1, and halving their size until they fit."""

import logging
from contextlib import closing
from dataclasses import replace

import torch

from deepspeech_app.config.train import TrainConfig
from deepspeech_app.data.batch import Batch
from deepspeech_app.data.loader import Step
from deepspeech_app.errors import UserError
from deepspeech_app.launch.failures import is_out_of_memory
from deepspeech_app.models.batch_norm import BatchStatistics
from deepspeech_app.training.run import Run
from deepspeech_app.training.step import batch_losses

log = logging.getLogger(__name__)

_SPARE_BYTES = 300_000_000  # for the slightly larger batches of later epochs


def wants_rehearsal(asked: TrainConfig, run: Run) -> bool:
    """Whether the size was left open. A sharded rank cannot fail without stopping the others."""
    is_open = asked.data.batch_seconds == "auto" and not asked.data.batch_size
    return is_open and not run.is_sharded


def shrink_batches_to_fit(run: Run) -> None:
    """Halve `data.batch_seconds` until every rank has room. The model stays as it was."""
    first_size = run.config.data.batch_seconds
    while True:
        steps = _largest_steps(run)
        if all(run.ranks.gather(_has_room(run, steps))):
            break
        if all(len(rows) == 1 for step in steps for rows in step.micro_batches):
            raise _too_long(run)
        _halve(run)
    if (size := run.config.data.batch_seconds) != first_size:
        note = f"Batches of {first_size:g} s ran out of memory, so data.batch_seconds is {size:g}."
        run.state.results.notes.append(note)
        if run.ranks.is_main:
            log.info("%s", note)


def _largest_steps(run: Run) -> list[Step]:
    steps = []
    for position in run.loader.largest_positions():
        with closing(run.loader.steps(position)) as stream:
            steps.append(next(stream))
    return steps


def _has_room(run: Run, steps: list[Step]) -> bool:
    model = run.state.model
    try:
        _run_both_passes(run, [batch for step in steps for batch in step.batches.values()])
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        return False
    finally:
        model.zero_grad()
    return True


def _run_both_passes(run: Run, batches: list[Batch]) -> None:
    """Run them beside all that a later step will hold: gradients, and the optimizer's moments."""
    model = run.state.model
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    for weight in trained:
        weight.grad = torch.zeros_like(weight)
    held = [torch.empty(_SPARE_BYTES, dtype=torch.uint8, device=model.device)]
    if not run.state.optimizer.state:
        held += [torch.empty_like(weight) for weight in 2 * trained]
    batch_norm = BatchStatistics(model)
    try:
        for batch in batches:
            batch_losses(run, batch).sum().backward()
    finally:
        batch_norm.take()  # which forgets what they measured


def _halve(run: Run) -> None:
    seconds = float(run.config.data.batch_seconds) / 2
    run.config = replace(run.config, data=replace(run.config.data, batch_seconds=seconds))
    run.loader = replace(run.loader, config=replace(run.loader.config, batch_seconds=seconds))


def _too_long(run: Run) -> UserError:
    dataset = run.data.train
    longest = int(dataset.durations.argmax())
    advice = "Cut the long clips, or choose a smaller model"
    if run.config.model.trains_encoder and not run.config.training.activation_checkpointing:
        advice += ", or add training.activation_checkpointing=true"
    return UserError(
        f"Out of memory, even with one clip at a time. The longest lasts "
        f"{dataset.durations[longest]:.1f} s ({dataset.clip(longest).where}). {advice}."
    )
