"""One optimizer step: K micro-batches, on any number of ranks. It waits for the device once."""

import math

import torch
from torch import Tensor
from torch.nn.utils import get_total_norm

from deepspeech_app.data.batch import Batch
from deepspeech_app.data.loader import Step
from deepspeech_app.data.seeding import RandomStream, keyed_seed
from deepspeech_app.models.base import AcousticModel, ModelOutput
from deepspeech_app.models.batch_norm import BatchStatistics
from deepspeech_app.models.device import autocast, seed_generators
from deepspeech_app.training import sharding, signals
from deepspeech_app.training.gradient_sum import GradientSum
from deepspeech_app.training.optimizers import add_gradient_noise, update_moving_average
from deepspeech_app.training.reports import StepReport
from deepspeech_app.training.schedules import progress
from deepspeech_app.training.state import Run


def forward(run: Run, model: AcousticModel, batch: Batch) -> tuple[ModelOutput, Batch]:
    """A loss term's arguments."""
    batch = batch.to(model)
    with autocast(run.ranks.device, run.training.precision):
        return model(batch.signals, batch.lengths, batch.masks), batch


def seed_randomness(run: Run, stream: RandomStream, *key: int) -> None:
    seed_generators(run.ranks.device, keyed_seed(run.training.seed, stream, *key))


def train_step(run: Run, step: Step) -> tuple[StepReport, int]:
    """Return the report, and the number of a signal that any rank has received, or 0.

    Nothing changes before the last collective, so the state can still be saved if a peer dies.
    """
    state, optim, terms = run.state, run.optim, len(run.objective)
    loss_scale = state.scaler.scale(torch.ones((), device=run.ranks.device))
    batch_norm = BatchStatistics(state.model)
    step_stats, received = _all_reduce_stats(run, _accumulate_gradients(run, step, batch_norm))
    gradients, norm = _unscale_and_measure(run)
    scalars = [*step_stats[:, :terms].sum(0), step_stats.abs().max(), norm, loss_scale, received]
    *losses, largest, grad_norm, scale, signal = torch.stack(scalars).tolist()  # waits for the GPU

    rate = run.learning_rate(step.position, step.steps_in_epoch, state.results.scores)
    skipped = not math.isfinite(largest + grad_norm)
    if not skipped:
        if grad_norm > optim.max_norm:  # checking first saves a pass over the gradients
            torch._foreach_mul_(gradients, optim.max_norm / grad_norm)
        batch_norm.apply(step_stats[:, terms:])
        _update_weights(run, rate)
    state.scaler.update(run.fixed_loss_scale)
    state.position = step.position.after_step(step.steps_in_epoch)
    state.results.skipped_steps += skipped
    state.results.skipped_in_a_row = state.results.skipped_in_a_row + 1 if skipped else 0
    report = StepReport(
        step=state.position.step,
        epoch=state.position.epochs_begun,
        loss=sum(losses),
        terms=dict(zip(run.objective, losses, strict=True)) if terms > 1 else {},
        lr=rate,
        grad_norm=grad_norm,
        loss_scale=scale,
        utterances=step.utterances,
        audio_seconds=step.audio_seconds,
        skipped=skipped,
        progress=progress(run.training, step.position, step.steps_in_epoch, 1),
    )
    return report, int(signal)


def _unscale_and_measure(run: Run) -> tuple[list[Tensor], Tensor]:
    """The gradients, without the loss scale, and their norm."""
    state, norm_type = run.state, run.optim.norm_type
    if run.is_sharded:
        return sharding.unscale_and_measure(state.model, state.scaler, run.ranks, norm_type)
    state.scaler.unscale_(state.optimizer)
    gradients = [p.grad for p in state.model.parameters() if p.grad is not None]
    return gradients, get_total_norm(gradients, norm_type)


def _update_weights(run: Run, rate: float) -> None:
    state, step = run.state, run.state.position.step
    if run.optim.gradient_noise:
        seed_randomness(run, RandomStream.GRADIENT_NOISE, step)
        add_gradient_noise(state.model, run.optim.gradient_noise, step)
    for group in state.optimizer.param_groups:
        group["lr"] = rate * group.get("rate_scale", 1)
    state.optimizer.step()
    if state.moving_average:
        update_moving_average(state.moving_average, state.model, run.training.ema_decay, step)


def _accumulate_gradients(run: Run, step: Step, batch_norm: BatchStatistics) -> Tensor:
    """Leave the whole step's gradient in the model, and return this rank's step statistics.

    They have a row for each micro-batch: its loss terms, then its BatchNorm statistics. The rows
    of other ranks are zeros.
    """
    model, ranks, count = run.state.model, run.ranks, len(step.micro_batches)
    model.zero_grad()
    step_stats = torch.zeros(count, len(run.objective) + batch_norm.size, device=ranks.device)
    gradients = GradientSum(model, ranks, run.training.ordered_sum)
    for first in range(0, count, ranks.size):
        number = first + ranks.rank
        if batch := step.batches.get(number):
            seed_randomness(run, RandomStream.DROPOUT, step.position.step, number)
            outputs = forward(run, model, batch)
            terms = torch.stack([term(*outputs) for term in run.objective.values()])
            terms = terms / step.utterances
            run.state.scaler.scale(terms.sum()).backward()
            step_stats[number] = torch.cat([terms.detach(), *batch_norm.take()])
        elif run.is_sharded:
            sharding.join_without_batch(model)
        gradients.end_round()
    gradients.finish()
    return step_stats


def _all_reduce_stats(run: Run, step_stats: Tensor) -> tuple[Tensor, Tensor]:
    """All ranks' statistics and any signal. Each entry is one rank's plus zeros, so it is exact."""
    received = step_stats.new_zeros(run.ranks.size)
    received[run.ranks.rank].fill_(signals.received())
    total = run.ranks.sum_(torch.cat([step_stats.flatten(), received]))
    return total[: step_stats.numel()].view_as(step_stats), total[step_stats.numel() :].max()
