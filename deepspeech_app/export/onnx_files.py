"""An exported model on disk: one file, or two if its weights are too large for one."""

from pathlib import Path
from typing import Any

from deepspeech_app.errors import require

MAX_INLINE_BYTES = 2_000_000_000  # of weights. With its graph, a file cannot pass 2 GiB.
_MIN_EXTERNAL_BYTES = 1024  # smaller tensors may be shapes, which a runtime needs in the graph


def weights_file(path: Path) -> Path:
    """Where the model at `path` has its weights, if they are not inside it."""
    return path.with_name(f"{path.name}.data")


def save_onnx(model: Any, path: Path) -> None:
    """Write a model into a folder that does not hold it yet. This may empty `model`'s weights."""
    onnx = require("onnx", "export", "export")
    sizes = [(tensor, len(tensor.raw_data)) for tensor in model.graph.initializer]
    if sum(size for _, size in sizes) > MAX_INLINE_BYTES:
        # Not `save_as_external_data`, which fails if the working folder has a file of that name.
        for tensor, size in sizes:
            if size >= _MIN_EXTERNAL_BYTES:
                onnx.external_data_helper.set_external_data(tensor, weights_file(path).name)
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save_model(model, path)


def onnx_size(path: Path) -> int:
    """The bytes of a model's files."""
    return sum(file.stat().st_size for file in (path, weights_file(path)) if file.exists())
