"""`tune-lm`."""

import json
import logging
from dataclasses import replace

from deepspeech_app.cli.hydra_app import Job
from deepspeech_app.cli.loading import open_recogniser
from deepspeech_app.config.commands import ReportFormat, TuneLmConfig
from deepspeech_app.config.decoding import LmConfig
from deepspeech_app.ctc.scoring import score_text
from deepspeech_app.inference.batching import recognise_all
from deepspeech_app.inference.sources import labelled_recordings
from deepspeech_app.inference.tuning import tune

log = logging.getLogger(__name__)


def run(config: TuneLmConfig, job: Job) -> float:
    with open_recogniser(config.model, config.lm) as recogniser:
        plain = replace(recogniser, decoder=replace(recogniser.decoder, config=LmConfig(), lm=None))
        recordings = labelled_recordings(config.val_manifest, plain)
        outcomes = list(recognise_all(plain, recordings, config.batch_size, 1, keep_log_probs=True))
        frames = [each.log_probs for each in outcomes if each.log_probs is not None]
        references = [each.recording.reference for each in outcomes]
        texts = [each.text for each in plain.decoder.decode_all(frames)]
        greedy = score_text(zip(references, texts, strict=True))["wer"]
        count = len(config.alphas) * len(config.betas)
        log.info("Greedy WER is %.2f%%. Trying %d pairs of weights.", greedy, count)
        trials = tune(recogniser.decoder, frames, references, config.alphas, config.betas)
    best = trials[0]
    if config.format is ReportFormat.json:
        everything = [trial._asdict() for trial in trials]
        print(json.dumps(best._asdict() | {"greedy_wer": greedy, "trials": everything}))
    else:
        print(f"lm.alpha={best.alpha:g} lm.beta={best.beta:g} gives WER {best.wer:.2f}%")
    return best.wer
