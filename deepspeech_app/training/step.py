"""One optimizer step: K micro-batches, on any number of ranks. It waits for the device once."""

import math
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.utils import get_total_norm

from deepspeech_app.data.batch import Batch
from deepspeech_app.data.loader import Step
from deepspeech_app.data.seeding import RandomStream, keyed_seed
from deepspeech_app.models.base import AcousticModel, ModelOutput
from deepspeech_app.models.batch_norm import BatchStatistics
from deepspeech_app.models.device import autocast, seed_generators
from deepspeech_app.training import sharded_step, signals
from deepspeech_app.training.gradient_sum import GradientSum
from deepspeech_app.training.optimizers import add_gradient_noise, update_moving_average
from deepspeech_app.training.reports import StepReport
from deepspeech_app.training.run import Run
from deepspeech_app.training.schedules import learning_rate, progress


class _Numbers(NamedTuple):
    """What a step has to know before it changes anything. All ranks have the same."""

    losses: list[float]  # one for each term
    grad_norm: float
    loss_scale: float
    is_finite: bool
    signal: int


def train_step(run: Run, step: Step) -> tuple[StepReport, int]:
    """Take a step. Gives its report, and the number of a signal that any rank received, or 0.

    Nothing changes before the last collective, so the state can still be saved if a peer dies.
    """
    state = run.state
    # First, since this also sets the scaler up on a rank that gets no batch.
    loss_scale = state.scaler.scale(torch.ones((), device=run.ranks.device))
    batch_norm = BatchStatistics(state.model)
    own_stats = _accumulate_gradients(run, step, batch_norm)
    stats, signal = _share(run, own_stats)
    gradients, norm = _unscale_and_measure(run)
    numbers = _read_numbers(run, stats, norm, loss_scale, signal)

    rate = _learning_rate(run, step)
    if numbers.is_finite:
        _clip(gradients, numbers.grad_norm, run.config.optim.max_norm)
        batch_norm.apply(stats[:, len(run.objective) :])
        _update_weights(run, rate)
        state.results.skipped_in_a_row = 0
    else:
        state.results.skipped_steps += 1
        state.results.skipped_in_a_row += 1
    state.scaler.update(run.config.apex.fixed_scale)
    state.position = step.position.after_step(step.steps_in_epoch)
    return _report(run, step, numbers, rate), numbers.signal


def forward(run: Run, model: AcousticModel, batch: Batch) -> ModelOutput:
    """Run a model on a batch, in the run's precision."""
    batch = batch.to(model)
    in_precision = autocast(run.ranks.device, run.config.training.precision)
    with in_precision:
        output = model.forward_joined(batch.signals, batch.lengths, batch.masks, batch.joins)
    # Loss terms are worked out in float32, but these run more of the model when a term calls them.
    return replace(output, early_logits=[in_precision(each) for each in output.early_logits])


def seed_randomness(run: Run, stream: RandomStream, *key: int) -> None:
    """Seed the global generators by a key, so that no checkpoint needs their state."""
    seed_generators(run.ranks.device, keyed_seed(run.config.training.seed, stream, *key))


def _accumulate_gradients(run: Run, step: Step, batch_norm: BatchStatistics) -> Tensor:
    """Leave the whole step's gradient in the model, and give this rank's statistics.

    They have a row for each micro-batch: its loss terms, then its BatchNorm statistics. The rows
    of other ranks are zeros.
    """
    model = run.state.model
    ranks = run.ranks
    count = len(step.micro_batches)
    model.zero_grad()
    stats = torch.zeros(count, len(run.objective) + batch_norm.size, device=ranks.device)
    gradients = GradientSum(model, ranks, run.config.training.ordered_sum)
    for first in range(0, count, ranks.size):
        number = first + ranks.rank
        if batch := step.batches.get(number):
            seed_randomness(run, RandomStream.DROPOUT, step.position.step, number)
            losses = batch_losses(run, batch) / step.utterances
            run.state.scaler.scale(losses.sum()).backward()
            stats[number] = torch.cat([losses.detach(), *batch_norm.take()])
        elif run.is_sharded:
            sharded_step.join_without_batch(model)
        gradients.end_round()
    gradients.finish()
    return stats


def batch_losses(run: Run, batch: Batch) -> Tensor:
    """Each term of the objective, summed over the batch."""
    output = forward(run, run.state.model, batch)
    return torch.stack([term(output, batch) for term in run.objective.values()])


def _share(run: Run, stats: Tensor) -> tuple[Tensor, Tensor]:
    """All ranks' statistics and any signal. Each entry is one rank's plus zeros, so it is exact."""
    received = stats.new_zeros(run.ranks.size)
    received[run.ranks.rank].fill_(signals.received())
    total = run.ranks.sum_(torch.cat([stats.flatten(), received]))
    all_stats, all_received = total.split([stats.numel(), len(received)])
    return all_stats.view_as(stats), all_received.max()


def _unscale_and_measure(run: Run) -> tuple[list[Tensor], Tensor]:
    """The gradients, without the loss scale, and their norm."""
    state = run.state
    norm_type = run.config.optim.norm_type
    if run.is_sharded:
        return sharded_step.unscale_and_measure(state.model, state.scaler, run.ranks, norm_type)
    state.scaler.unscale_(state.optimizer)
    gradients = [p.grad for p in state.model.parameters() if p.grad is not None]
    return gradients, get_total_norm(gradients, norm_type)


def _read_numbers(run: Run, stats: Tensor, norm: Tensor, scale: Tensor, signal: Tensor) -> _Numbers:
    """Fetch them all at once, because this waits for the GPU."""
    losses = stats[:, : len(run.objective)].sum(0)
    scalars = torch.stack([*losses, stats.abs().max(), norm, scale, signal])
    *loss_values, largest, grad_norm, loss_scale, received = scalars.tolist()
    is_finite = math.isfinite(largest) and math.isfinite(grad_norm)
    return _Numbers(loss_values, grad_norm, loss_scale, is_finite, int(received))


def _learning_rate(run: Run, step: Step) -> float:
    config = run.config
    place = step.position, step.steps_in_epoch
    scores = run.state.results.scores
    return learning_rate(config.schedule, config.optim, config.training, *place, scores)


def _clip(gradients: list[Tensor], norm: float, max_norm: float) -> None:
    if norm > max_norm:  # torch's own function makes a pass over the gradients in any case
        torch._foreach_mul_(gradients, max_norm / norm)


def _update_weights(run: Run, rate: float) -> None:
    state = run.state
    step = state.position.step
    if noise := run.config.optim.gradient_noise:
        seed_randomness(run, RandomStream.GRADIENT_NOISE, step)
        add_gradient_noise(state.model, noise, step)
    for group in state.optimizer.param_groups:
        group["lr"] = rate * group.get("rate_scale", 1)
    state.optimizer.step()
    if state.moving_average:
        decay = run.config.training.ema_decay
        update_moving_average(state.moving_average, state.model, decay, step)


def _report(run: Run, step: Step, numbers: _Numbers, rate: float) -> StepReport:
    terms = dict(zip(run.objective, numbers.losses, strict=True))
    return StepReport(
        step=run.state.position.step,
        epoch=run.state.position.epochs_begun,
        loss=sum(numbers.losses),
        terms=terms if len(terms) > 1 else {},
        lr=rate,
        grad_norm=numbers.grad_norm,
        loss_scale=numbers.loss_scale,
        utterances=step.utterances,
        audio_seconds=step.audio_seconds,
        skipped=not numbers.is_finite,
        progress=progress(run.config.training, step.position, step.steps_in_epoch, 1),
    )
