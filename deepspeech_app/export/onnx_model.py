"""Running an exported file, to check it and to measure it."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from deepspeech_app.audio.samples import Samples
from deepspeech_app.ctc.greedy import LogProbs
from deepspeech_app.data.batch import pad
from deepspeech_app.errors import require

_CHUNK_SECONDS = 0.25


def open_session(path: Path) -> Any:
    """A quiet onnxruntime session on the CPU, with as many threads as torch."""
    runtime = require("onnxruntime", "export", "export")
    options = runtime.SessionOptions()
    options.log_severity_level = 3
    options.intra_op_num_threads = torch.get_num_threads()
    # Or its idle threads would slow down whatever is timed next.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return runtime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


class OnnxModel:
    """An exported file, run by onnxruntime."""

    def __init__(self, path: Path) -> None:
        self._session = open_session(path)

    def run(self, signals: Sequence[Samples]) -> list[LogProbs]:
        """Each signal's log-probabilities. A streaming file is given them in chunks."""
        if self._session.get_inputs()[0].name == "samples":
            return list(map(self._stream, signals))
        lengths = {"lengths": np.array(list(map(len, signals)))} if len(signals) > 1 else {}
        rows, frames = self._session.run(None, {"waveforms": pad(signals).numpy(), **lengths})
        return [row[:count] for row, count in zip(rows, frames, strict=True)]

    def _stream(self, signal: Samples) -> LogProbs:
        session = self._session
        rate = json.loads(session.get_modelmeta().custom_metadata_map["sample_rate"])
        state = {
            each.name: np.zeros([0 if isinstance(n, str) else n for n in each.shape], np.float32)
            for each in session.get_inputs()[2:]
        }
        size = round(_CHUNK_SECONDS * rate)
        pieces = []
        for start in range(0, len(signal) + 1, size):
            chunk = signal[start : start + size]
            inputs = {"samples": chunk, "last": np.array(len(chunk) < size), **state}
            log_probs, *values = session.run(None, inputs)
            pieces.append(log_probs)
            state = dict(zip(state, values, strict=True))
        return np.concatenate(pieces)
