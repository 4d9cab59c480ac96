"""`export`."""

from pathlib import Path

from deepspeech_app.cli.hydra_app import Job
from deepspeech_app.config.commands import ExportConfig
from deepspeech_app.files import replacing
from deepspeech_app.inference.export import export
from deepspeech_app.inference.recogniser import load_recogniser


def run(config: ExportConfig, job: Job) -> None:
    data, difference = export(load_recogniser(config.model.model_path, "cpu"))
    with replacing(Path(config.output)) as file:
        file.write(data)
    print(f"{config.output}: {len(data) / 1e6:.1f} MB, within {difference:.1e} of PyTorch")
