"""`evaluate`."""

import json
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from deepspeech_app.cli.hydra_app import Job
from deepspeech_app.cli.loading import open_recogniser
from deepspeech_app.config.commands import EvaluateConfig, ReportFormat
from deepspeech_app.ctc.accuracy import score_calls
from deepspeech_app.errors import SettingError
from deepspeech_app.files import write_text
from deepspeech_app.inference.analysis import Analysis
from deepspeech_app.inference.batching import recognise_all
from deepspeech_app.inference.recogniser import Recogniser
from deepspeech_app.inference.report import render_report
from deepspeech_app.inference.saved_output import saving_output
from deepspeech_app.inference.sources import labelled_recordings

log = logging.getLogger(__name__)

_SPEECH = (
    "WER {wer:.2f}% (95% interval {wer_interval[0]:.2f} to {wer_interval[1]:.2f}), CER {cer:.2f}%\n"
    "{substitutions} substitutions, {deletions} deletions and {insertions} insertions "
    "in {words} words of {utterances} utterances"
)
_BASECALLS = "Accuracy: median {accuracy:.2f}%, mean {mean_accuracy:.2f}%, of {utterances} chunks"


def run(config: EvaluateConfig, job: Job) -> float:
    with open_recogniser(config.model, config.lm) as recogniser:
        if recogniser.is_basecaller:
            scores, summary = _score_basecalls(recogniser, config), _BASECALLS
        else:
            scores, summary = _score_speech(recogniser, config), _SPEECH
    print(json.dumps(scores) if config.format is ReportFormat.json else summary.format(**scores))
    return float(scores["accuracy" if recogniser.is_basecaller else "wer"])


def _score_speech(recogniser: Recogniser, config: EvaluateConfig) -> dict[str, Any]:
    analysis = Analysis()
    for result in _results(recogniser, config):
        analysis.add(*result)
    if config.report:
        page = render_report(analysis, config.model.model_path, config.test_manifest)
        write_text(Path(config.report), page)
    return analysis.scores()


def _score_basecalls(recogniser: Recogniser, config: EvaluateConfig) -> dict[str, Any]:
    if config.report:
        raise SettingError("report aligns words, so it is for speech models only.")
    pairs = [(reference, call) for _, reference, call in _results(recogniser, config)]
    return score_calls(pairs) | {"utterances": len(pairs)}


def _results(recogniser: Recogniser, config: EvaluateConfig) -> Iterator[tuple[str, str, str]]:
    """The name, the reference and the hypothesis of each row."""
    recordings = labelled_recordings(config.test_manifest, recogniser)
    options = config.batch_size, config.num_workers, bool(config.save_output)
    with saving_output(config.save_output) as save:
        for outcome in recognise_all(recogniser, recordings, *options):
            assert not isinstance(outcome.transcript, Exception)
            result = outcome.recording.name, outcome.recording.reference, outcome.transcript.text
            if config.verbose:
                log.info("%s\n  Ref: %s\n  Hyp: %s", *result)
            if outcome.log_probs is not None:
                save(outcome.log_probs, outcome.recording.reference)
            yield result
