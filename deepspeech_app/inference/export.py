"""Exporting the features and the network as one ONNX file: waveforms in, log-probabilities out."""

import io
import json
import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from deepspeech_app.ctc.alignment import LogProbs
from deepspeech_app.data.batch import pad
from deepspeech_app.errors import UserError, require
from deepspeech_app.inference.recogniser import Recogniser
from deepspeech_app.models.base import AcousticModel

TOLERANCE = 1e-3  # a larger difference means a wrong graph, and not rounding


class _Exported(nn.Module):
    def __init__(self, model: AcousticModel) -> None:
        super().__init__()
        self.model = model

    def forward(self, waveforms: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Rows for which `lengths` has no entry are taken whole."""
        whole = torch.zeros_like(waveforms[:, 0], dtype=torch.int64) + waveforms.shape[1]
        logits, frames = self.model(waveforms, torch.cat([lengths, whole])[: waveforms.shape[0]])
        return logits.log_softmax(-1), frames


def export(recogniser: Recogniser) -> tuple[bytes, float]:
    """Return the file, and its largest difference from PyTorch on inputs of other sizes."""
    onnx = require("onnx", "export", "export")
    rate, alphabet, traced = recogniser.sample_rate, recogniser.decoder.alphabet, io.BytesIO()
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(
            _Exported(recogniser.model).eval(),
            (torch.zeros(2, rate), torch.tensor([rate, rate // 2])),
            traced,  # type: ignore[arg-type]
            input_names=["waveforms", "given_lengths"],
            output_names=["log_probs", "frames"],
            dynamic_axes={
                "waveforms": {0: "batch", 1: "samples"},
                "given_lengths": {0: "given"},
                "log_probs": {0: "batch", 1: "time"},
                "frames": {0: "batch"},
            },
            opset_version=17,
            dynamo=False,  # the newer exporter silently fixes an LSTM's sequence length
        )
    graph = onnx.load_from_string(traced.getvalue())
    _make_lengths_optional(onnx, graph.graph)
    metadata = {
        "labels": alphabet.labels,
        "pieces": alphabet.pieces,
        "blank": alphabet.blank,
        "sample_rate": rate,
        "frame_seconds": recogniser.decoder.frame_seconds,
    }
    onnx.helper.set_model_props(graph, {key: json.dumps(value) for key, value in metadata.items()})
    data: bytes = graph.SerializeToString()
    difference = _largest_difference(recogniser, data)
    if not difference <= TOLERANCE:
        raise UserError(
            f"The export differs from PyTorch by {difference:.2g}, and was not written. Rounding "
            f"explains at most {TOLERANCE:g}, so this torch or onnxruntime gets the graph wrong."
        )
    return data, difference


def _make_lengths_optional(onnx: Any, graph: Any) -> None:
    """An initializer would give it a default too, but onnxruntime warns of that on every load."""
    helper, given = onnx.helper, graph.input.pop()
    optional = helper.make_optional_type_proto(given.type)
    graph.input.append(helper.make_value_info("lengths", optional))

    def branch(name: str, kind: str, inputs: list[str], **attributes: Any) -> Any:
        node = helper.make_node(kind, inputs, [name], **attributes)
        return helper.make_graph([node], name, [], [helper.make_value_info(name, given.type)])

    empty = onnx.numpy_helper.from_array(np.zeros(0, np.int64))
    branches = {
        "then_branch": branch("some_lengths", "OptionalGetElement", ["lengths"]),
        "else_branch": branch("no_lengths", "Constant", [], value=empty),
    }
    graph.node.insert(0, helper.make_node("OptionalHasElement", ["lengths"], ["has_lengths"]))
    graph.node.insert(1, helper.make_node("If", ["has_lengths"], [given.name], **branches))


def _largest_difference(recogniser: Recogniser, data: bytes) -> float:
    runtime: Any = require("onnxruntime", "export", "export")
    options = runtime.SessionOptions()
    options.log_severity_level = 3
    session = runtime.InferenceSession(data, options, providers=["CPUExecutionProvider"])
    rng, differences = np.random.default_rng(0), []
    for seconds in ([2.31], [0.4, 1.73, 1.2]):
        sizes = [int(each * recogniser.sample_rate) for each in seconds]
        signals = [rng.normal(0, 0.1, size).astype(np.float32) for size in sizes]
        lengths = {"lengths": np.array(sizes)} if len(sizes) > 1 else {}
        rows, frames = session.run(None, {"waveforms": pad(signals).numpy(), **lengths})
        for row, count, expected in zip(rows, frames, recogniser.run(signals), strict=True):
            differences.append(_difference(row[:count], expected))
    return float(np.max(differences))


def _difference(found: LogProbs, expected: LogProbs) -> float:
    """Relative for unlikely labels: a trained model's reach -30, and round in proportion."""
    if found.shape != expected.shape:
        return np.inf
    return float((np.abs(found - expected) / np.maximum(1, -expected)).max())
