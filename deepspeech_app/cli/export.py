"""The `export` command."""

import logging
import math
import tempfile
from pathlib import Path

from deepspeech_app.checkpoint.loading import model_files
from deepspeech_app.cli.parsing.hydra_app import Job
from deepspeech_app.clip import Clip
from deepspeech_app.config.commands import ExportConfig
from deepspeech_app.errors import UserError
from deepspeech_app.export.graph import export, largest_difference
from deepspeech_app.export.onnx_files import copy_onnx, onnx_size, weights_file
from deepspeech_app.export.onnx_model import OnnxModel, clips_to_measure, measure
from deepspeech_app.export.quantisation import quantise
from deepspeech_app.inference.recogniser import Recogniser, load_recogniser
from deepspeech_app.storage.outputs import Writer

log = logging.getLogger(__name__)


def run(config: ExportConfig, job: Job) -> None:
    inputs = [config.manifest, *model_files(config.model.model_path)]
    writer = Writer("export", config.overwrite)
    output = Path(config.output)
    writer.check({"output": {output, weights_file(output)}}, inputs)
    recogniser = load_recogniser(config.model.model_path, "cpu", language=config.model.language)
    clips = clips_to_measure(recogniser, config.manifest) if config.manifest else []
    with tempfile.TemporaryDirectory() as folder:
        # A graph names the file of its weights, so each draft has the output's name already.
        draft = Path(folder, "fp32", output.name)
        difference = export(recogniser, draft, config.streaming)
        drafts = {"fp32": draft}
        summary = f"within {difference:.1e} of PyTorch"
        if config.int8:
            draft = drafts["int8"] = Path(folder, "int8", output.name)
            quantise(drafts["fp32"], draft)
            if not math.isfinite(largest_difference(recogniser, OnnxModel(draft))):
                raise UserError("The int8 model gives no usable output, and was not written.")
            ratio = onnx_size(drafts["fp32"]) / onnx_size(draft)
            summary = f"{ratio:.1f} times smaller than in fp32"
        copy_onnx(draft, output, writer)
        print(f"{config.output}: {onnx_size(draft) / 1e6:.1f} MB, {summary}", flush=True)
        if weights_file(draft).exists():
            log.info("Its weights are in %s. Keep the two files together.", weights_file(output))
        if clips:
            _print_measurements(recogniser, drafts, clips)
        elif config.int8:
            log.info("Add manifest=FILE to measure what 8 bits cost in accuracy.")


def _print_measurements(recogniser: Recogniser, files: dict[str, Path], clips: list[Clip]) -> None:
    results = measure(recogniser, list(map(OnnxModel, files.values())), clips)
    for name, (scores, speed) in zip(files, results, strict=True):
        shown = {key: scores[key] for key in ("wer", "cer", "accuracy") if key in scores}
        figures = ", ".join(f"{key} {value:.2f}%" for key, value in shown.items())
        print(f"{name}: {figures}, {speed:.1f} times real time")
