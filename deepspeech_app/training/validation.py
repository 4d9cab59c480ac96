"""Scoring a model on the validation sets, and remembering the best ones."""

import copy
import math
from contextlib import closing
from dataclasses import asdict, replace
from typing import NamedTuple

import torch

from deepspeech_app.checkpoint.snapshot import snapshot
from deepspeech_app.ctc.decode import greedy_decode
from deepspeech_app.data.batch import Batch
from deepspeech_app.errors import UserError
from deepspeech_app.model.network import DeepSpeech
from deepspeech_app.tracking.events import Sample, ValidationReport
from deepspeech_app.training.run import Run
from deepspeech_app.training.state import Candidate
from deepspeech_app.training.step import batch_loss

_SAMPLES = 2


class _Scored(NamedTuple):
    loss: float
    samples: list[Sample]


def validate(run: Run) -> ValidationReport:
    """Raises Preempted, having changed nothing, if a signal arrives meanwhile."""
    state, results, keep = run.state, run.state.results, run.config.training.keep_best
    model = state.moving_average or state.model
    report, score = _measure(run, model)
    results.scores.append(score)
    results.validated_step = state.position.step
    place = sum(other.score < score for other in results.best)  # of two equals, the later wins
    if place >= keep or score == math.inf:
        return report
    results.best.insert(place, _candidate(run, model, report, score))
    del results.best[keep:]
    return replace(report, is_best=place == 0)


def validate_average(run: Run) -> ValidationReport | None:
    """Try the mean of the best models, if there are several and it has not been tried."""
    results = run.state.results
    is_tried = results.average and results.average.position == asdict(run.state.position)
    if len(results.best) < 2 or is_tried:
        return None
    model, weights = copy.deepcopy(run.state.model), [best.state_dict for best in results.best]
    model.load_state_dict(
        {name: torch.stack([w[name] for w in weights]).double().mean(0) for name in weights[0]}
    )
    report, score = _measure(run, model)
    results.average = _candidate(run, model, report, score)
    return replace(report, event="average", is_best=results.winner is results.average)


def _candidate(run: Run, model: DeepSpeech, report: ValidationReport, score: float) -> Candidate:
    weights = snapshot(model.state_dict())
    return Candidate(asdict(run.state.position), score, report.metrics, weights)


def _measure(run: Run, model: DeepSpeech) -> tuple[ValidationReport, float]:
    """The report, and the monitored score: infinite for a model whose output is not finite."""
    config, position = run.config.training, run.state.position
    model.eval()
    try:
        sets = {name: _score_set(run, model, name) for name in run.data.validation}
    finally:
        model.train()
    counted = [sets[config.monitor_set]] if config.monitor_set else list(sets.values())
    metrics = _metrics(run, counted)
    each = {name: _metrics(run, [scored]) for name, scored in sets.items() if len(sets) > 1}
    samples = [sample for scored in counted for sample in scored.samples]
    shown = samples[:: max(1, len(samples) // _SAMPLES)][:_SAMPLES]
    monitor = config.monitor or run.data.monitor
    score = monitor.sign * metrics[monitor] if math.isfinite(metrics["loss"]) else math.inf
    return ValidationReport(position.step, position.epochs_begun, metrics, each, shown), score


def _metrics(run: Run, sets: list[_Scored]) -> dict[str, float]:
    samples = [sample for scored in sets for sample in scored.samples]
    scores = run.data.score((sample.reference, sample.hypothesis) for sample in samples)
    return {"loss": sum(scored.loss for scored in sets) / len(samples), **scores}


def _score_set(run: Run, model: DeepSpeech, name: str) -> _Scored:
    """Ranks take whole batches, so the scores do not depend on how many ranks there are."""
    mine, dataset = [], run.data.validation[name]
    with closing(run.loader.validation_batches(dataset)) as batches:
        for batch in batches:
            run.ranks.stop_if_signalled()
            if batch:
                mine.append(_score(run, model, name, batch))
    parts = [part for parts in run.ranks.gather(mine) for part in parts]
    if not parts:
        raise UserError(f"No validation audio can be read, from {dataset.where(0)} on.")
    samples = sorted(sample for part in parts for sample in part.samples)
    return _Scored(math.fsum(part.loss for part in parts), samples)  # fsum ignores the order


@torch.no_grad()
def _score(run: Run, model: DeepSpeech, name: str, batch: Batch) -> _Scored:
    alphabet = run.data.alphabet
    loss, log_probs, lengths = batch_loss(run, model, batch)
    hypotheses = map(alphabet.decode, greedy_decode(log_probs, lengths, alphabet.blank))
    rows = zip(batch.indices, batch.texts, hypotheses, strict=True)
    return _Scored(loss.item(), [Sample(name, *row) for row in rows])
