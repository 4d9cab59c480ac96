"""Scoring a model on the validation sets, and remembering the best ones."""

import math
from contextlib import closing
from dataclasses import asdict, replace
from typing import NamedTuple

import torch

from deepspeech_app.checkpoint.writer import snapshot
from deepspeech_app.ctc.greedy import greedy_decode
from deepspeech_app.data.batch import Batch
from deepspeech_app.data.seeding import RandomStream
from deepspeech_app.errors import UserError
from deepspeech_app.models.base import AcousticModel
from deepspeech_app.training.objective import VALIDATION_TERM
from deepspeech_app.training.reports import Sample, ValidationReport
from deepspeech_app.training.run import Run
from deepspeech_app.training.state import ValidatedModel, model_order
from deepspeech_app.training.step import forward, seed_randomness

_SAMPLES = 2  # to show


class _Scored(NamedTuple):
    loss: float
    samples: list[Sample]


def validate(run: Run) -> ValidationReport:
    """Score the model, and keep it if it is among the best.

    If a signal arrives meanwhile, this raises Preempted and changes nothing.
    """
    state = run.state
    results = state.results
    model = state.moving_average or state.model
    if run.is_sharded:  # so that ranks need not run their batches in lockstep
        model = run.model_with(snapshot(model.changing_state()))
    report, score = _evaluate(run, model)
    results.scores.append(score)
    results.validated_step = state.position.step
    results.language_model = None  # it was tuned for an earlier model

    keep = run.config.training.keep_best
    order = model_order(score, report.metrics)
    place = sum(other.order < order for other in results.best)  # on a full tie, the later one wins
    if place >= keep or score == math.inf:
        return report
    results.best.insert(place, _copy_model(run, model, report, score))
    del results.best[keep:]
    return replace(report, is_best=place == 0)


def validate_average(run: Run) -> ValidationReport | None:
    """Validate the average of the best models, if there are several and that is not done yet."""
    results = run.state.results
    is_tried = results.average and results.average.position == asdict(run.state.position)
    if len(results.best) < 2 or is_tried:
        return None
    weights = [best.state_dict for best in results.best]
    mean = {name: torch.stack([w[name] for w in weights]).double().mean(0) for name in weights[0]}
    model = run.model_with(mean)
    report, score = _evaluate(run, model)
    results.average = _copy_model(run, model, report, score)
    return replace(report, event="average", is_best=results.final_model is results.average)


def _copy_model(
    run: Run, model: AcousticModel, report: ValidationReport, score: float
) -> ValidatedModel:
    weights = snapshot(model.changing_state())
    return ValidatedModel(asdict(run.state.position), score, report.metrics, weights)


def _evaluate(run: Run, model: AcousticModel) -> tuple[ValidationReport, float]:
    """The report, and the monitored score: infinite for a model whose output is not finite."""
    config = run.config.training
    model.eval()
    try:
        sets = {name: _score_set(run, model, name) for name in run.data.validation}
    finally:
        model.train()
    monitored = [sets[config.monitor_set]] if config.monitor_set else list(sets.values())
    metrics = _metrics(run, monitored)
    each = {}
    if len(sets) > 1:
        each = {name: _metrics(run, [scored]) for name, scored in sets.items()}
    samples = [sample for scored in monitored for sample in scored.samples]
    shown = samples[:: max(1, len(samples) // _SAMPLES)][:_SAMPLES]
    position = run.state.position
    report = ValidationReport(position.step, position.epochs_begun, metrics, each, shown)
    if not math.isfinite(metrics["loss"]):
        return report, math.inf
    monitor = config.monitor or run.data.monitor
    return report, monitor.sign * metrics[monitor]


def _metrics(run: Run, sets: list[_Scored]) -> dict[str, float]:
    samples = [sample for scored in sets for sample in scored.samples]
    scores = run.score((sample.reference, sample.hypothesis) for sample in samples)
    return {"loss": sum(scored.loss for scored in sets) / len(samples), **scores}


def _score_set(run: Run, model: AcousticModel, name: str) -> _Scored:
    """Ranks take whole batches, so the scores do not depend on how many ranks there are."""
    dataset = run.data.validation[name]
    local = []
    with closing(run.loader.validation_batches(dataset)) as batches:
        for batch in batches:
            run.ranks.stop_if_signalled()
            if batch:
                local.append(_score_batch(run, model, name, batch))
    parts = [part for parts in run.ranks.gather(local) for part in parts]
    if not parts:
        raise UserError(f"No validation audio can be read, from {dataset.clip(0).where} on.")
    samples = sorted(sample for part in parts for sample in part.samples)
    return _Scored(math.fsum(part.loss for part in parts), samples)  # fsum ignores the order


@torch.no_grad()
def _score_batch(run: Run, model: AcousticModel, name: str, batch: Batch) -> _Scored:
    alphabet = run.data.alphabet
    seed_randomness(run, RandomStream.VALIDATION, batch.indices[0])
    output = forward(run, model, batch)
    loss = run.objective[VALIDATION_TERM](output, batch)
    log_probs = output.log_probs.cpu().numpy()
    samples = []
    for row, frames in enumerate(output.lengths.tolist()):
        tokens = greedy_decode(log_probs[row, :frames], alphabet.blank)
        hypothesis = alphabet.decode(token.label for token in tokens)
        samples.append(Sample(name, batch.indices[row], batch.texts[row], hypothesis))
    return _Scored(loss.item(), samples)
