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
from deepspeech_app.training.reports import Sample, ValidationReport
from deepspeech_app.training.state import Run, ValidatedModel, model_order
from deepspeech_app.training.step import forward, seed_randomness

_SAMPLES = 2


class _Scored(NamedTuple):
    loss: float
    samples: list[Sample]


def validate(run: Run) -> ValidationReport:
    """If a signal arrives meanwhile, this raises Preempted and changes nothing."""
    state, results, keep = run.state, run.state.results, run.training.keep_best
    model = state.moving_average or state.model
    if run.is_sharded:  # so that ranks need not run their batches in lockstep
        model = run.model_with(snapshot(model.changing_state()))
    report, score = _evaluate(run, model)
    results.scores.append(score)
    results.validated_step, results.language_model = state.position.step, None
    order = model_order(score, report.metrics)
    rank = sum(other.order < order for other in results.best)  # on a full tie, the later one wins
    if rank >= keep or score == math.inf:
        return report
    results.best.insert(rank, _copy_model(run, model, report, score))
    del results.best[keep:]
    return replace(report, is_best=rank == 0)


def validate_average(run: Run) -> ValidationReport | None:
    """Validate the average of the best models, if there are several and that is not done yet."""
    results = run.state.results
    is_tried = results.average and results.average.position == asdict(run.state.position)
    if len(results.best) < 2 or is_tried:
        return None
    weights = [best.state_dict for best in results.best]
    model = run.model_with(
        {name: torch.stack([w[name] for w in weights]).double().mean(0) for name in weights[0]}
    )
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
    config, position = run.training, run.state.position
    model.eval()
    try:
        sets = {name: _score_set(run, model, name) for name in run.data.validation}
    finally:
        model.train()
    monitored = [sets[config.monitor_set]] if config.monitor_set else list(sets.values())
    metrics = _metrics(run, monitored)
    each = {name: _metrics(run, [scored]) for name, scored in sets.items() if len(sets) > 1}
    samples = [sample for scored in monitored for sample in scored.samples]
    shown = samples[:: max(1, len(samples) // _SAMPLES)][:_SAMPLES]
    monitor = config.monitor or run.data.monitor
    score = monitor.sign * metrics[monitor] if math.isfinite(metrics["loss"]) else math.inf
    return ValidationReport(position.step, position.epochs_begun, metrics, each, shown), score


def _metrics(run: Run, sets: list[_Scored]) -> dict[str, float]:
    samples = [sample for scored in sets for sample in scored.samples]
    scores = run.score((sample.reference, sample.hypothesis) for sample in samples)
    return {"loss": sum(scored.loss for scored in sets) / len(samples), **scores}


def _score_set(run: Run, model: AcousticModel, name: str) -> _Scored:
    """Ranks take whole batches, so the scores do not depend on how many ranks there are."""
    local, dataset = [], run.data.validation[name]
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
    outputs = forward(run, model, batch)
    log_probs, lengths = outputs[0].log_probs, outputs[0].lengths
    loss = next(iter(run.objective.values()))(*outputs)
    clips = (row[:n] for row, n in zip(log_probs.cpu().numpy(), lengths.tolist(), strict=True))
    hypotheses = (alphabet.decode(t.label for t in greedy_decode(c, alphabet.blank)) for c in clips)
    rows = zip(batch.indices, batch.texts, hypotheses, strict=True)
    return _Scored(loss.item(), [Sample(name, *row) for row in rows])
