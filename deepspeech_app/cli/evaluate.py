"""`evaluate`."""

import json
import logging
from pathlib import Path

import numpy as np
import torch

from deepspeech_app.cli.hydra_app import Job
from deepspeech_app.cli.loading import open_recogniser
from deepspeech_app.config.commands import EvaluateConfig, ReportFormat
from deepspeech_app.ctc.scoring import Errors, count_errors
from deepspeech_app.data.probe import Depth, probe_manifests
from deepspeech_app.data.screening import abridged, describe_problems, note_unknown_labels
from deepspeech_app.errors import UserError
from deepspeech_app.files import replacing
from deepspeech_app.inference.evaluation import recognise_all

log = logging.getLogger(__name__)


def run(config: EvaluateConfig, job: Job) -> float:
    utterances = probe_manifests([config.test_manifest], Depth.HEADERS)
    if utterances.problems:
        problems = abridged(describe_problems(utterances))
        raise UserError(
            f"{problems}\nA score without these rows would mislead: mend or remove them."
        )
    recogniser = open_recogniser(config.model)
    note_unknown_labels(utterances, np.arange(len(utterances)), recogniser.alphabet)
    if utterances.notes:
        log.warning("%s", abridged(utterances.notes))

    errors, outputs = Errors(), []
    for batch in recognise_all(recogniser, utterances, config.batch_size, config.num_workers):
        transcripts = recogniser.decode(batch.log_probs, batch.lengths)
        for row, reference, transcript in zip(
            batch.rows, batch.references, transcripts, strict=True
        ):
            errors += count_errors(reference, transcript.text)
            if config.verbose:
                log.info(
                    "%s\n  Ref: %s\n  Hyp: %s", utterances.paths[row], reference, transcript.text
                )
        if config.save_output:
            outputs.append((batch.log_probs.exp(), batch.lengths, batch.references))
    if config.save_output:
        with replacing(Path(config.save_output)) as file:
            torch.save(outputs, file)

    rates = errors.rates()
    if config.format is ReportFormat.json:
        counts = {"utterances": errors.utterances, "words": errors.words}
        print(json.dumps({"wer": rates["wer"], "cer": rates["cer"], **counts}))
    else:
        print(
            f"WER {rates['wer']:.2f}% ({errors.word_errors} errors in {errors.words} words), "
            f"CER {rates['cer']:.2f}%, {errors.utterances} utterances"
        )
    return rates["wer"]
