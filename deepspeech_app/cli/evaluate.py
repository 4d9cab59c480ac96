"""The `evaluate` command."""

import json

from deepspeech_app.cli.parsing.hydra_app import Job
from deepspeech_app.config.inference import EvaluateConfig, ReportFormat
from deepspeech_app.evaluation.novelty import voice_lines
from deepspeech_app.evaluation.scoring import score_model


def run(config: EvaluateConfig, job: Job) -> float:
    """Print a model's scores. Gives the main one, for a sweeper."""
    task, scores, _ = score_model(config, ranks_rows=bool(config.rows or config.report))
    if config.format is ReportFormat.json:
        print(json.dumps(scores))
    else:
        print(task.score_format.format(**scores), *voice_lines(scores), sep="\n")
    return float(scores[task.main_score])
