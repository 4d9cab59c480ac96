"""The `export` command."""

import logging
import math
from pathlib import Path

from deepspeech_app.checkpoint.loading import model_files
from deepspeech_app.cli.parsing.hydra_app import Job
from deepspeech_app.config.commands import ExportConfig
from deepspeech_app.errors import UserError
from deepspeech_app.inference.export import export, largest_difference
from deepspeech_app.inference.onnx_model import OnnxModel, clips_to_measure, measure
from deepspeech_app.inference.quantisation import quantise
from deepspeech_app.inference.recogniser import load_recogniser
from deepspeech_app.storage.local import atomic_write
from deepspeech_app.storage.outputs import refuse_overwriting

log = logging.getLogger(__name__)


def run(config: ExportConfig, job: Job) -> None:
    inputs = [config.manifest, *model_files(config.model.model_path)]
    refuse_overwriting({"output": config.output}, inputs)
    recogniser = load_recogniser(config.model.model_path, "cpu")
    clips = clips_to_measure(recogniser, config.manifest) if config.manifest else []
    data, difference = export(recogniser, config.streaming)
    files, summary = {"fp32": data}, f"within {difference:.1e} of PyTorch"
    if config.int8:
        files["int8"] = data = quantise(data)
        if not math.isfinite(largest_difference(recogniser, OnnxModel(data))):
            raise UserError("The int8 model gives no usable output, and was not written.")
        summary = f"{len(files['fp32']) / len(data):.1f} times smaller than in fp32"
    with atomic_write(Path(config.output)) as file:
        file.write(data)
    print(f"{config.output}: {len(data) / 1e6:.1f} MB, {summary}", flush=True)
    if clips:
        results = measure(recogniser, list(map(OnnxModel, files.values())), clips)
        for name, (scores, speed) in zip(files, results, strict=True):
            shown = {key: scores[key] for key in ("wer", "cer", "accuracy") if key in scores}
            figures = ", ".join(f"{key} {value:.2f}%" for key, value in shown.items())
            print(f"{name}: {figures}, {speed:.1f} times real time")
    elif config.int8:
        log.info("Add manifest=FILE to measure what 8 bits cost in accuracy.")
