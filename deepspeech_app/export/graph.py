"""Exporting the features and the network as one ONNX model: waveforms in, log-probabilities out."""

import json
import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from deepspeech_app.ctc.greedy import LogProbs
from deepspeech_app.errors import UserError, require
from deepspeech_app.export.onnx_files import save_onnx
from deepspeech_app.export.onnx_model import OnnxModel
from deepspeech_app.inference.recogniser import Recogniser
from deepspeech_app.models.base import AcousticModel
from deepspeech_app.models.deepspeech.network import DeepSpeech
from deepspeech_app.models.deepspeech.streaming import StreamStep

TOLERANCE = 1e-3  # a larger difference means a wrong graph, and not rounding


class _Exported(nn.Module):
    def __init__(self, model: AcousticModel) -> None:
        super().__init__()
        self.model = model

    def forward(self, waveforms: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Rows for which `lengths` has no entry are taken whole."""
        whole = torch.zeros_like(waveforms[:, 0], dtype=torch.int64) + waveforms.shape[1]
        output = self.model(waveforms, torch.cat([lengths, whole])[: waveforms.shape[0]])
        return output.log_probs, output.lengths


def export(recogniser: Recogniser, path: Path, streaming: bool = False) -> float:
    """Write the model, and return its largest difference from PyTorch on inputs of other sizes.

    The file stays if that check fails, so `path` should be in a temporary folder.
    """
    onnx = require("onnx", "export", "export")
    graph = _streaming_graph(onnx, recogniser) if streaming else _offline_graph(onnx, recogniser)
    alphabet = recogniser.decoder.alphabet
    metadata = {
        "labels": alphabet.labels,
        "pieces": alphabet.pieces,
        "blank": alphabet.blank,
        "sample_rate": recogniser.sample_rate,
        "frame_seconds": recogniser.decoder.frame_seconds,
    }
    onnx.helper.set_model_props(graph, {key: json.dumps(value) for key, value in metadata.items()})
    save_onnx(graph, path)
    return refuse_difference(largest_difference(recogniser, OnnxModel(path)))


def refuse_difference(difference: float) -> float:
    """Give a file's difference from PyTorch back, unless it is more than rounding."""
    if not difference <= TOLERANCE:
        raise UserError(
            f"The export differs from PyTorch by {difference:.2g}, and was not written. Rounding "
            f"explains at most {TOLERANCE:g}, so this torch or onnxruntime gets the graph wrong."
        )
    return difference


def _offline_graph(onnx: Any, recogniser: Recogniser) -> Any:
    rate = recogniser.sample_rate
    inputs = {"waveforms": torch.zeros(2, rate), "given_lengths": torch.tensor([rate, rate // 2])}
    axes = {
        "waveforms": {0: "batch", 1: "samples"},
        "given_lengths": {0: "given"},
        "log_probs": {0: "batch", 1: "time"},
        "frames": {0: "batch"},
    }
    graph = trace(onnx, _Exported(recogniser.model), inputs, ["log_probs", "frames"], axes)
    _make_lengths_optional(onnx, graph.graph)
    return graph


def _streaming_graph(onnx: Any, recogniser: Recogniser) -> Any:
    if reason := recogniser.model.why_no_streaming():
        raise UserError(f"streaming=true, but this model cannot stream: {reason}.")
    assert isinstance(recogniser.model, DeepSpeech)
    step = StreamStep(recogniser.model)
    axes = {"samples": {0: "chunk"}, "log_probs": {0: "time"}}
    state = step.first_state()._asdict()
    for name in [name for name, tensor in state.items() if not len(tensor)]:
        state[name] = torch.zeros(2, *state[name].shape[1:])  # tracing would drop an empty one
        axes |= {key: {0: f"{key}_length"} for key in (name, f"next_{name}")}
    inputs = {"samples": torch.zeros(recogniser.sample_rate), "last": torch.tensor(False), **state}
    outputs = ["log_probs", *(f"next_{name}" for name in state)]
    return trace(onnx, step, inputs, outputs, axes)


def trace(
    onnx: Any,
    module: nn.Module,
    inputs: dict[str, Tensor],
    outputs: list[str],
    axes: dict[str, Any],
) -> Any:
    """The module's graph. It passes through a folder, where torch puts weights beyond 2 GiB."""
    with (
        tempfile.TemporaryDirectory() as folder,
        warnings.catch_warnings(action="ignore"),
        torch.no_grad(),
    ):
        traced = str(Path(folder, "traced.onnx"))
        torch.onnx.export(
            module.eval(),
            tuple(inputs.values()),
            traced,
            input_names=list(inputs),
            output_names=outputs,
            dynamic_axes=axes,
            opset_version=17,
            dynamo=False,  # the newer exporter silently fixes an LSTM's sequence length
        )
        return onnx.load(traced)


def _make_lengths_optional(onnx: Any, graph: Any) -> None:
    """Replace the graph's last input by `lengths`, which may be left out.

    An initializer would give it a default too, but onnxruntime warns of that on every load.
    """
    helper = onnx.helper
    given = graph.input.pop()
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


def largest_difference(recogniser: Recogniser, exported: OnnxModel) -> float:
    """Compare a file with PyTorch on noise: one clip alone, and a padded batch."""
    rng = np.random.default_rng(0)
    differences: list[float] = []
    for seconds in ([4.31], [0.4, 1.73, 1.2]):
        sizes = [int(each * recogniser.sample_rate) for each in seconds]
        signals = [rng.normal(0, 0.1, size).astype(np.float32) for size in sizes]
        differences += map(relative_difference, exported.run(signals), recogniser.run(signals))
    return float(np.max(differences))


def relative_difference(found: LogProbs, expected: LogProbs) -> float:
    """The largest one. It is relative for unlikely labels, which round in proportion."""
    if found.shape != expected.shape:
        return np.inf
    return float((np.abs(found - expected) / np.maximum(1, -expected)).max())
