"""One optimizer step: K micro-batches, on any number of ranks, with one wait for the device."""

import math

import torch
from torch import Tensor
from torch.nn.utils import get_total_norm

from deepspeech_app.ctc.loss import ctc_loss, log_probabilities, smoothing_loss
from deepspeech_app.data.batch import Batch
from deepspeech_app.data.keys import Stream, torch_seed
from deepspeech_app.data.loader import Step
from deepspeech_app.model.batch_norm import take_observations, update_running_statistics
from deepspeech_app.model.device import autocast, seed_device
from deepspeech_app.model.network import DeepSpeech
from deepspeech_app.tracking.events import StepReport
from deepspeech_app.training import preemption
from deepspeech_app.training.gradient_sum import GradientSum
from deepspeech_app.training.optimizers import add_gradient_noise, update_moving_average
from deepspeech_app.training.run import Run
from deepspeech_app.training.schedules import learning_rate, progress

_TERMS = 2  # of the loss: CTC and label smoothing


def batch_loss(run: Run, model: DeepSpeech, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
    """The summed CTC loss, the log-probabilities and their lengths; for training and validation."""
    device = run.ranks.device
    batch = batch.to(device)
    with autocast(device, run.precision):
        logits, lengths = model(batch.signals, batch.lengths, batch.masks)
    log_probs = log_probabilities(logits)
    blank = run.data.alphabet.blank
    return (
        ctc_loss(log_probs, lengths, batch.targets, batch.target_lengths, blank),
        log_probs,
        lengths,
    )


def train_step(run: Run, step: Step) -> tuple[StepReport, int]:
    """The report, and the number of a signal that any rank has had, or 0.

    Nothing changes before the last word between the ranks, so a failure leaves a state fit to save.
    """
    state, config = run.state, run.config
    loss_scale = state.scaler.scale(torch.ones((), device=run.ranks.device))
    notes, signals = _share_notes(run, _accumulate_gradients(run, step))
    state.scaler.unscale_(state.optimizer)
    gradients = [p.grad for p in state.model.parameters() if p.grad is not None]
    norm = get_total_norm(gradients, config.optim.norm_type)
    summary = [*notes[:, :_TERMS].sum(0), notes.abs().max(), norm, loss_scale, signals.max()]
    ctc, smoothing, largest, grad_norm, scale, signal = torch.stack(summary).tolist()  # the wait

    rate = learning_rate(config, step.position, step.steps_in_epoch, state.results.scores)
    skipped = not math.isfinite(largest + grad_norm)
    if not skipped:
        if grad_norm > config.optim.max_norm:  # known by now, which spares a pass over memory
            torch._foreach_mul_(gradients, config.optim.max_norm / grad_norm)
        _update(run, rate, notes[:, _TERMS:])
    state.scaler.update(config.apex.fixed_scale)
    state.position = step.position.after_step(step.steps_in_epoch)
    state.results.skipped_steps += skipped
    state.results.skipped_in_a_row = state.results.skipped_in_a_row + 1 if skipped else 0
    report = StepReport(
        step=state.position.step,
        epoch=state.position.epochs_begun,
        loss=ctc + smoothing,
        terms={"ctc_loss": ctc, "smoothing_loss": smoothing} if smoothing else {},
        lr=rate,
        grad_norm=grad_norm,
        loss_scale=scale,
        utterances=step.utterances,
        audio_seconds=step.audio_seconds,
        skipped=skipped,
        progress=progress(config.training, step.position, step.steps_in_epoch, 1),
    )
    return report, int(signal)


def _update(run: Run, rate: float, observations: Tensor) -> None:
    state, config, step = run.state, run.config, run.state.position.step
    if config.optim.gradient_noise:
        seed_device(run.ranks.device, torch_seed(config.training.seed, Stream.GRADIENT_NOISE, step))
        add_gradient_noise(state.model, config.optim.gradient_noise, step)
    for group in state.optimizer.param_groups:
        group["lr"] = rate
    state.optimizer.step()
    update_running_statistics(state.model, observations)
    if state.moving_average:
        update_moving_average(state.moving_average, state.model, config.training.ema_decay, step)


def _loss_terms(run: Run, batch: Batch) -> Tensor:
    ctc, log_probs, lengths = batch_loss(run, run.state.model, batch)
    weights = run.config.training.blank_smoothing, run.config.training.label_smoothing
    if not any(weights):
        return torch.stack([ctc, torch.zeros_like(ctc)])
    blank = run.data.alphabet.blank
    return torch.stack(
        [ctc, smoothing_loss(log_probs, lengths, batch.target_lengths, blank, weights)]
    )


def _accumulate_gradients(run: Run, step: Step) -> Tensor:
    """Leave the whole step's gradient in the model.

    Returns a row for each micro-batch: its loss terms, then what BatchNorm observed. The rows of
    other ranks are zeros.
    """
    model, ranks, training = run.state.model, run.ranks, run.config.training
    model.zero_grad()
    count = len(step.micro_batches)
    notes = torch.zeros(count, _TERMS + len(take_observations(model)), device=ranks.device)
    gradients = GradientSum(model, ranks, training.ordered_sum)
    for first in range(0, count, ranks.size):
        number = first + ranks.rank
        if batch := step.batches.get(number):
            seed = torch_seed(training.seed, Stream.DROPOUT, step.position.step, number)
            seed_device(ranks.device, seed)
            terms = _loss_terms(run, batch) / step.utterances
            run.state.scaler.scale(terms.sum()).backward()
            notes[number] = torch.cat([terms.detach(), take_observations(model)])
        gradients.end_round()
    gradients.finish()
    return notes


def _share_notes(run: Run, notes: Tensor) -> tuple[Tensor, Tensor]:
    """Every rank's notes and signal. Each entry is one rank's number plus zeros, so it is exact."""
    signals = notes.new_zeros(run.ranks.size)
    signals[run.ranks.rank].fill_(preemption.received())
    shared = run.ranks.sum_(torch.cat([notes.flatten(), signals]))
    return shared[: notes.numel()].view_as(notes), shared[notes.numel() :]
