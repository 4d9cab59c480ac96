"""Scoring the model on the validation set, and remembering the best one."""

import math
from contextlib import closing
from dataclasses import asdict
from typing import NamedTuple

import torch

from deepspeech_app.checkpoint.snapshot import snapshot
from deepspeech_app.ctc.decode import greedy_decode
from deepspeech_app.ctc.scoring import Errors, count_errors
from deepspeech_app.data.batch import Batch
from deepspeech_app.data.dataset import Dataset
from deepspeech_app.errors import UserError
from deepspeech_app.tracking.events import ValidationReport
from deepspeech_app.training.run import Run
from deepspeech_app.training.state import Candidate
from deepspeech_app.training.step import batch_loss

_SAMPLES = 2


class _Scored(NamedTuple):
    loss: float
    pairs: dict[int, tuple[str, str]]  # index: reference, hypothesis


def validate(run: Run) -> ValidationReport:
    """Raises Preempted, having changed nothing, if a signal arrives meanwhile."""
    state = run.state
    metrics, pairs = _measure(run, run.data.validation)
    best = state.results.best
    # Of two equals the later wins: it has seen more data.
    is_best = math.isfinite(metrics["loss"]) and (
        not best or metrics["wer"] <= best[0].metrics["wer"]
    )
    if is_best:
        best[:] = [Candidate(asdict(state.position), metrics, snapshot(state.model.state_dict()))]
    state.results.validated_step = state.position.step
    samples = pairs[:: max(1, len(pairs) // _SAMPLES)][:_SAMPLES]
    position = state.position
    return ValidationReport(position.step, position.epochs_begun, metrics, samples, is_best)


def _measure(run: Run, dataset: Dataset) -> tuple[dict[str, float], list[tuple[str, str]]]:
    """Ranks take whole batches, so the scores do not depend on how many ranks there are."""
    mine = []
    run.state.model.eval()
    try:
        with closing(run.loader.validation_batches(dataset)) as batches:
            for batch in batches:
                run.ranks.stop_if_signalled()
                if batch:
                    mine.append(_score(run, batch))
    finally:
        run.state.model.train()
    scored = [part for parts in run.ranks.gather(mine) for part in parts]
    pairs = [pair for _, pair in sorted(item for part in scored for item in part.pairs.items())]
    if not pairs:
        raise UserError(f"No validation audio can be read, from {dataset.where(0)} on.")
    errors = sum((count_errors(*pair) for pair in pairs), Errors())
    loss = math.fsum(part.loss for part in scored) / len(pairs)  # fsum ignores the order
    return {"loss": loss, **errors.rates()}, pairs


@torch.no_grad()
def _score(run: Run, batch: Batch) -> _Scored:
    alphabet = run.data.alphabet
    loss, log_probs, lengths = batch_loss(run, batch)
    hypotheses = map(alphabet.decode, greedy_decode(log_probs, lengths, alphabet.blank))
    pairs = zip(batch.texts, hypotheses, strict=True)
    return _Scored(loss.item(), dict(zip(batch.indices, pairs, strict=True)))
