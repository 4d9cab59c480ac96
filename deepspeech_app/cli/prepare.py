"""The `prepare` command."""

from deepspeech_app.cli.parsing.hydra_app import Job
from deepspeech_app.config.commands import PrepareConfig
from deepspeech_app.corpora.prepare import prepare


def run(config: PrepareConfig, job: Job) -> None:
    """Write a corpus's manifests, and print what each holds."""
    for line in prepare(config):
        print(line)
