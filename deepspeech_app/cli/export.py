"""The `export` command."""

from pathlib import Path

from deepspeech_app.checkpoint.loading import model_files
from deepspeech_app.cli.parsing.hydra_app import Job
from deepspeech_app.config.commands import ExportConfig
from deepspeech_app.inference.export import export
from deepspeech_app.inference.recogniser import load_recogniser
from deepspeech_app.storage.local import atomic_write
from deepspeech_app.storage.outputs import refuse_overwriting


def run(config: ExportConfig, job: Job) -> None:
    refuse_overwriting({"output": config.output}, model_files(config.model.model_path))
    data, difference = export(load_recogniser(config.model.model_path, "cpu"))
    with atomic_write(Path(config.output)) as file:
        file.write(data)
    print(f"{config.output}: {len(data) / 1e6:.1f} MB, within {difference:.1e} of PyTorch")
