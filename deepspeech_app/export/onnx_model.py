"""Running an exported file, to check it and to measure it."""

import json
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from deepspeech_app.audio.samples import Samples
from deepspeech_app.clip import Clip
from deepspeech_app.ctc.greedy import LogProbs
from deepspeech_app.data.batch import pad
from deepspeech_app.errors import UserError, require
from deepspeech_app.inference.recogniser import MAX_UNSPLIT_SECONDS, Recogniser
from deepspeech_app.terminal import progress_bar

_CHUNK_SECONDS = 0.25


class OnnxModel:
    """An exported file, run by onnxruntime."""

    def __init__(self, path: Path) -> None:
        runtime = require("onnxruntime", "export", "export")
        options = runtime.SessionOptions()
        options.log_severity_level = 3
        # Or its idle threads would slow down whatever is timed next.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        self._session = runtime.InferenceSession(path, options, providers=["CPUExecutionProvider"])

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


def clips_to_measure(recogniser: Recogniser, manifest: str) -> list[Clip]:
    """A test set's clips, which must all be short enough to run whole."""
    clips = recogniser.test_clips(manifest)
    for each in clips:
        if each.seconds > MAX_UNSPLIT_SECONDS:
            raise UserError(
                f"{manifest}: {each.name} lasts {each.seconds:.0f} s. An exported model takes a "
                f"clip whole, so measure it on clips of {MAX_UNSPLIT_SECONDS:g} s at most."
            )
    return clips


def measure(
    recogniser: Recogniser, models: list[OnnxModel], clips: list[Clip]
) -> list[tuple[dict[str, float], float]]:
    """Each model's greedy scores and its multiple of real time. They take turns, clip by clip."""
    decoder = recogniser.decoder.greedy()
    seconds = np.zeros(len(models))
    pairs: list[list[tuple[str, str]]] = [[] for _ in models]
    with progress_bar("Measuring") as show:
        for done, clip in enumerate(clips, 1):
            signal = recogniser.read_test_clip(clip)
            reference = decoder.alphabet.normalise(clip.text)
            for number, model in enumerate(models):
                start = time.perf_counter()
                [log_probs] = model.run([signal])
                seconds[number] += time.perf_counter() - start
                pairs[number].append((reference, decoder.decode(log_probs).text))
            show(done / len(clips))
    speeds = sum(each.seconds for each in clips) / seconds
    return list(zip(map(recogniser.task.score, pairs), speeds.tolist(), strict=True))
