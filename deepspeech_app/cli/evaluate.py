"""The `evaluate` command."""

import json
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from deepspeech_app.cli.parsing.hydra_app import Job
from deepspeech_app.config.commands import EvaluateConfig, ReportFormat
from deepspeech_app.errors import SettingError
from deepspeech_app.evaluation.analysis import Analysis, render_report
from deepspeech_app.evaluation.saved_output import saving_output
from deepspeech_app.inference.batching import recognising_manifest
from deepspeech_app.inference.recogniser import Recogniser, open_recogniser
from deepspeech_app.storage.local import write_text

log = logging.getLogger(__name__)


def run(config: EvaluateConfig, job: Job) -> float:
    with open_recogniser(config.model, config.lm) as recogniser:
        task = recogniser.task
        scores = (_analyse_words if task.is_speech else _score)(recogniser, config)
    as_json = config.format is ReportFormat.json
    print(json.dumps(scores) if as_json else task.score_format.format(**scores))
    return float(scores[task.main_score])


def _analyse_words(recogniser: Recogniser, config: EvaluateConfig) -> dict[str, Any]:
    analysis = Analysis()
    for result in _results(recogniser, config):
        analysis.add(*result)
    if config.report:
        page = render_report(analysis, config.model.model_path, config.test_manifest)
        write_text(Path(config.report), page)
    return analysis.scores()


def _score(recogniser: Recogniser, config: EvaluateConfig) -> dict[str, Any]:
    if config.report:
        raise SettingError("report aligns words, so it is for speech models only.")
    pairs = [(reference, hypothesis) for _, reference, hypothesis in _results(recogniser, config)]
    return recogniser.task.score(pairs) | {"utterances": len(pairs)}


def _results(recogniser: Recogniser, config: EvaluateConfig) -> Iterator[tuple[str, str, str]]:
    """The name, the reference and the hypothesis of each row."""
    options = config.batch_size, config.num_workers, bool(config.save_output)
    with (
        saving_output(config.save_output) as save,
        recognising_manifest(recogniser, config.test_manifest, *options) as results,
    ):
        for each in results:
            assert not isinstance(each.transcript, Exception)
            result = each.recording.name, each.recording.reference, each.transcript.text
            if config.verbose:
                log.info("%s\n  Ref: %s\n  Hyp: %s", *result)
            if each.log_probs is not None:
                save(each.log_probs, each.recording.reference)
            yield result
