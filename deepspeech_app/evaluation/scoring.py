"""Scoring a model on a test set, and writing the files that were asked for."""

import logging
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from deepspeech_app.checkpoint.loading import model_files
from deepspeech_app.clip import Clip
from deepspeech_app.config.inference import EvaluateConfig
from deepspeech_app.ctc.greedy import LogProbs
from deepspeech_app.ctc.metrics import count_errors
from deepspeech_app.data.manifests.writing import write_manifest
from deepspeech_app.data.spans import spans_of
from deepspeech_app.errors import SettingError
from deepspeech_app.evaluation.analysis import speech_scores
from deepspeech_app.evaluation.confidence import text_confidence
from deepspeech_app.evaluation.novelty import novelty_scores, warnings_about
from deepspeech_app.evaluation.report import write_report
from deepspeech_app.evaluation.rows import ScoredClip, row_entries
from deepspeech_app.evaluation.saved_output import saving_output
from deepspeech_app.evaluation.suspicion import fit_text
from deepspeech_app.inference.batching import recognise_test_set
from deepspeech_app.inference.recogniser import Recogniser, open_recogniser
from deepspeech_app.storage.outputs import Writer
from deepspeech_app.tasks.task import Task
from deepspeech_app.text.alphabet import Alphabet

log = logging.getLogger(__name__)


def score_model(
    config: EvaluateConfig, ranks_rows: bool
) -> tuple[Task, dict[str, Any], list[ScoredClip]]:
    """Score a model. `ranks_rows` gives each row of speech a confidence, which takes longer."""
    recogniser = open_recogniser(config.model, config.lm)
    task = recogniser.task
    if (config.report or config.rows) and not task.is_speech:
        key = "report" if config.report else "rows"
        raise SettingError(f"{key} aligns words, so it is for speech models only.")
    clips = recogniser.test_clips(config.test_manifest)
    writer = _checked_writer(config, clips)
    if task.is_speech:
        for warning in warnings_about(spans_of(clips), recogniser.heard):
            log.warning("%s", warning)
    rows = list(_scored_rows(recogniser, clips, config, writer, ranks_rows and task.is_speech))
    pairs = [(row.reference, row.hypothesis) for row in rows]
    if task.is_speech:
        scores = speech_scores(pairs)
        if recogniser.heard:
            scores |= novelty_scores(rows, recogniser.heard)
    else:
        scores = task.score(pairs) | {"utterances": len(rows)}
    if config.rows:
        write_manifest(config.rows, row_entries(rows, Path(config.rows).parent), writer)
    if config.report:
        title = f"{config.model.model_path} on {config.test_manifest}"
        with writer.open(config.report) as file:
            write_report(
                file, title, scores, rows, recogniser.read_test_clip, recogniser.sample_rate
            )
    return task, scores, rows


def _checked_writer(config: EvaluateConfig, clips: list[Clip]) -> Writer:
    outputs = {"report": config.report, "rows": config.rows, "save_output": config.save_output}
    named = [config.test_manifest, *config.lm.files, *model_files(config.model.model_path)]
    writer = Writer("evaluate", config.overwrite)
    writer.check(outputs, chain(named, (each.path for each in clips)))
    return writer


def _scored_rows(
    recogniser: Recogniser, clips: list[Clip], config: EvaluateConfig, writer: Writer, ranks: bool
) -> Iterator[ScoredClip]:
    alphabet = recogniser.decoder.alphabet
    keep = ranks or bool(config.save_output)
    results = recognise_test_set(recogniser, clips, config.batch_size, config.num_workers, keep)
    with saving_output(config.save_output, writer) as save, closing(results):
        for clip, hypothesis, log_probs in results:
            reference = alphabet.normalise(clip.text)
            if config.verbose:
                log.info("%s\n  Ref: %s\n  Hyp: %s", clip.name, reference, hypothesis)
            if log_probs is not None and config.save_output:
                save(log_probs, reference)
            row = ScoredClip(clip, reference, hypothesis, count_errors(reference, hypothesis))
            yield _ranked(row, log_probs, alphabet) if log_probs is not None and ranks else row


def _ranked(row: ScoredClip, log_probs: LogProbs, alphabet: Alphabet) -> ScoredClip:
    text = row.clip.text
    fit = fit_text(log_probs, text, alphabet, row.clip.is_draft)
    return replace(
        row,
        confidence=text_confidence(log_probs, alphabet.encode(row.reference), alphabet.blank),
        suspicion=fit.suspicion,
        doubtful=tuple(text[word.characters] for word in fit.words if word.is_doubtful),
    )
