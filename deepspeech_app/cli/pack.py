"""The `pack` command."""

from deepspeech_app.cli.parsing.hydra_app import Job
from deepspeech_app.config.commands import PackConfig
from deepspeech_app.corpora.pack import pack
from deepspeech_app.terminal import progress_bar


def run(config: PackConfig, job: Job) -> None:
    """Pack a manifest's audio into shards."""
    with progress_bar("Packing") as show:
        summary = pack(config, show)
    print(summary)
