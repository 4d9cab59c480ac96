"""The `tune-lm` command."""

import json
import logging
from dataclasses import replace

from deepspeech_app.cli.parsing.hydra_app import Job
from deepspeech_app.config.inference import ReportFormat, TuneLmConfig
from deepspeech_app.ctc.metrics import score_text
from deepspeech_app.decoding.tuning import tune
from deepspeech_app.errors import SettingError
from deepspeech_app.inference.batching import recognise_test_set
from deepspeech_app.inference.recogniser import open_recogniser

log = logging.getLogger(__name__)


def run(config: TuneLmConfig, job: Job) -> float:
    """Try the weights on a validation set, and print the chosen pair. Gives its WER."""
    recogniser = open_recogniser(config.model, config.lm)
    decoder = recogniser.decoder
    if not decoder.lm:
        raise SettingError("lm.lm_path is required. build-lm makes one.")
    clips = recogniser.test_clips(config.val_manifest)
    without_lm = replace(recogniser, decoder=decoder.greedy())
    results = list(
        recognise_test_set(without_lm, clips, config.batch_size, config.num_workers, keep=True)
    )
    frames = [log_probs for _, _, log_probs in results if log_probs is not None]
    references = [decoder.alphabet.normalise(clip.text) for clip in clips]
    greedy = score_text(zip(references, (text for _, text, _ in results), strict=True))["wer"]
    count = len(config.alphas) * len(config.betas)
    log.info("Greedy WER is %.2f%%. Pairs of weights to try: %d.", greedy, count)
    trials = tune(decoder, frames, references, config.alphas, config.betas, config.widen)
    best = trials[0]
    if config.format is ReportFormat.json:
        everything = [trial._asdict() for trial in trials]
        print(json.dumps(best._asdict() | {"greedy_wer": greedy, "trials": everything}))
    else:
        print(f"lm.alpha={best.alpha:g} lm.beta={best.beta:g} gives WER {best.wer:.2f}%")
    return best.wer
