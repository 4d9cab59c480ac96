"""Turning an exported file's weights into 8-bit integers. The features stay in fp32."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from deepspeech_app.errors import require
from deepspeech_app.export.onnx_files import save_onnx

# Inputs that share a scale. Most encoders have a few huge activations, and one scale for a whole
# tensor would round the others away, though it is up to twice as fast.
_BLOCK = 128
_IN_INTEGERS = 4  # the `accuracy_level` at which activations are quantised too
_DOMAIN = "com.microsoft"
# onnxruntime has no integer kernel for these, or a slower one, so only their storage shrinks.
_STORED_ONLY = {"LSTM": (1, 2), "GRU": (1, 2), "RNN": (1, 2), "Conv": (1,)}  # inputs of weights
_MIN_SIZE = 4096


def quantise(source: Path, target: Path) -> None:
    """Write an int8 copy of an exported model.

    Activations are quantised as the model runs, so it needs no audio to calibrate on.
    """
    onnx = require("onnx", "export", "export")
    model = onnx.load(source)
    _multiply_in_8_bits(onnx, model.graph)
    _store_in_8_bits(onnx, model.graph)
    model.opset_import.append(onnx.helper.make_opsetid(_DOMAIN, 1))
    save_onnx(model, target)


def _multiply_in_8_bits(onnx: Any, graph: Any) -> None:
    """Turn each linear layer into onnxruntime's product of blocks."""
    uses = Counter(name for node in graph.node for name in node.input)
    matrices = {each.name: each for each in graph.initializer if len(each.dims) == 2}
    for node in graph.node:
        tensor = matrices.get(node.input[1]) if node.op_type == "MatMul" else None
        if not tensor or uses[tensor.name] > 1 or np.prod(tensor.dims) < _MIN_SIZE:
            continue
        name = tensor.name
        inputs, outputs = tensor.dims
        rows = np.pad(onnx.numpy_helper.to_array(tensor).T, ((0, 0), (0, -inputs % _BLOCK)))
        integers, scales = _rounded(rows.reshape(outputs, -1, _BLOCK), (2,))
        tensor.CopyFrom(onnx.numpy_helper.from_array((integers + 128).astype(np.uint8), name))
        graph.initializer.append(onnx.numpy_helper.from_array(scales[..., 0], f"{name}_scale"))
        options = {"K": inputs, "N": outputs, "bits": 8, "block_size": _BLOCK}
        options["accuracy_level"] = _IN_INTEGERS
        node.op_type = "MatMulNBits"
        node.domain = _DOMAIN
        node.input.append(f"{name}_scale")
        node.attribute.extend(onnx.helper.make_attribute(*each) for each in options.items())


def _rounded(weights: Any, axes: tuple[int, ...]) -> tuple[Any, Any]:
    """Whole numbers from -127 to 127, and the scales that they share along `axes`."""
    scales = np.maximum(np.abs(weights).max(axes, keepdims=True), np.float32(1e-12)) / 127
    return np.round(weights / scales), scales


def _store_in_8_bits(onnx: Any, graph: Any) -> None:
    """Store the `_STORED_ONLY` weights as integers. onnxruntime makes floats of them on loading."""
    names = {node.input[n] for node in graph.node for n in _STORED_ONLY.get(node.op_type, ())}
    for tensor in [each for each in graph.initializer if each.name in names]:
        name = tensor.name
        weights = onnx.numpy_helper.to_array(tensor)
        if weights.size < _MIN_SIZE:
            continue
        # Each output has a scale. Recurrent weights are [directions, outputs, inputs].
        first_input_axis = 2 if len(weights) <= 2 else 1
        integers, scale = _rounded(weights, tuple(range(first_input_axis, weights.ndim)))
        tensor.CopyFrom(onnx.numpy_helper.from_array(integers.astype(np.int8), f"{name}_int8"))
        graph.initializer.append(onnx.numpy_helper.from_array(scale, f"{name}_scale"))
        make = onnx.helper.make_node
        floats = f"{name}_float"
        graph.node.insert(0, make("Cast", [tensor.name], [floats], to=onnx.TensorProto.FLOAT))
        graph.node.insert(1, make("Mul", [floats, f"{name}_scale"], [name]))
