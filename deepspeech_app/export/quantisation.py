"""Turning an exported file's weights into 8-bit integers. The features stay in fp32."""

import logging
import tempfile
import uuid
from pathlib import Path
from typing import Any

import numpy as np

from deepspeech_app.errors import require
from deepspeech_app.export.onnx_files import save_onnx

# onnxruntime has no integer kernel for these, or a slower one, so only their storage shrinks.
_STORED_ONLY = {"GRU": (1, 2), "RNN": (1, 2), "Conv": (1,)}  # the inputs that are weights
_MIN_STORED_SIZE = 4096


def quantise(source: Path, target: Path) -> None:
    """Write an int8 copy of an exported model.

    Activations are quantised as the model runs, so it needs no audio to calibrate on.
    """
    onnx = require("onnx", "export", "export")
    tools = require("onnxruntime.quantization", "export", "export")
    metadata = {e.key: e.value for e in onnx.load(source, load_external_data=False).metadata_props}
    with tempfile.TemporaryDirectory() as folder:
        # onnx refuses a name for the weights that is taken in the working folder.
        path = Path(folder, f"{uuid.uuid4().hex}.onnx")
        logging.disable(logging.WARNING)  # its advice is for those who call it
        try:
            tools.quantize_dynamic(
                source,
                path,
                op_types_to_quantize=["MatMul", "LSTM"],
                per_channel=True,
                reduce_range=True,  # without VNNI, x86 overflows on weights of a full 8 bits
                use_external_data_format=True,
            )
        finally:
            logging.disable(logging.NOTSET)
        model = onnx.load(path)
    _store_in_8_bits(onnx, model.graph)
    onnx.helper.set_model_props(model, metadata)
    save_onnx(model, target)


def _store_in_8_bits(onnx: Any, graph: Any) -> None:
    """Store the `_STORED_ONLY` weights as integers. onnxruntime makes floats of them on loading."""
    names = {node.input[n] for node in graph.node for n in _STORED_ONLY.get(node.op_type, ())}
    for tensor in [each for each in graph.initializer if each.name in names]:
        name = tensor.name
        weights = onnx.numpy_helper.to_array(tensor)
        if weights.size < _MIN_STORED_SIZE:
            continue
        # Each output has a scale. Recurrent weights are [directions, outputs, inputs].
        first_input_axis = 2 if len(weights) <= 2 else 1
        largest = np.abs(weights).max(tuple(range(first_input_axis, weights.ndim)), keepdims=True)
        scale = np.maximum(largest, np.float32(1e-12)) / 127
        integers = np.round(weights / scale).astype(np.int8)
        tensor.CopyFrom(onnx.numpy_helper.from_array(integers, f"{name}_int8"))
        graph.initializer.append(onnx.numpy_helper.from_array(scale, f"{name}_scale"))
        make = onnx.helper.make_node
        floats = f"{name}_float"
        graph.node.insert(0, make("Cast", [tensor.name], [floats], to=onnx.TensorProto.FLOAT))
        graph.node.insert(1, make("Mul", [floats, f"{name}_scale"], [name]))
