"""A model in the form that sherpa-onnx takes for Meta's Omnilingual ASR: one waveform in.

sherpa-onnx scales a clip to unit variance, takes frames to last 20 ms, and wants the blank first.
The exported graph makes up for all three.
"""

import importlib.util
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from deepspeech_app.audio.samples import Samples
from deepspeech_app.ctc.greedy import LogProbs, greedy_decode
from deepspeech_app.errors import UserError, require
from deepspeech_app.export.graph import refuse_difference, relative_difference, trace
from deepspeech_app.export.onnx_files import save_onnx
from deepspeech_app.export.onnx_model import open_session
from deepspeech_app.inference.recogniser import Recogniser
from deepspeech_app.models.base import AcousticModel
from deepspeech_app.text.alphabet import Alphabet

RATE = 16_000
FRAME_SAMPLES = 320
MODEL = "model.onnx"
TOKENS = "tokens.txt"
GRAPH = "graph.fst"

_EPSILON = 1e-5  # that sherpa-onnx adds to a clip's variance
_MAX_VARIANCE = 0.1  # of a very loud clip. Beyond it, rounding hides the true one.
_CATCH_UP_FRAMES = 256
_SPACE = "\u2581"
# sherpa-onnx takes tokens for byte codes if their highest byte is 0xC6, as that of ƙ or Ɛ is.
_HIGH_BYTES = "\u2205"


def columns_of(alphabet: Alphabet) -> list[int]:
    """The label that each of the exported model's outputs stands for."""
    return [alphabet.blank, *(label for label in range(len(alphabet)) if label != alphabet.blank)]


class SherpaForm(nn.Module):
    """[1, samples] as sherpa-onnx scales them, to [1, frames of 20 ms, labels]."""

    def __init__(self, model: AcousticModel, alphabet: Alphabet) -> None:
        super().__init__()
        self.model = model
        self.columns = torch.tensor(columns_of(alphabet))

    def forward(self, scaled: Tensor) -> Tensor:
        waveform = _at_its_own_level(scaled)
        lengths = torch.zeros(1, dtype=torch.int64) + waveform.shape[1]
        log_probs: Tensor = self.model(waveform, lengths).log_probs.index_select(2, self.columns)
        if self.model.frame_samples == FRAME_SAMPLES:
            return log_probs
        sources = _frames_to_show(log_probs[0].argmax(1), self.model.frame_samples)
        return log_probs.index_select(1, sources)


def _at_its_own_level(scaled: Tensor) -> Tensor:
    """Undo the scaling. It leaves the variance v / (v + epsilon), which tells what v was."""
    share = scaled.double().square().mean()  # epsilon's, in the scaled clip, is 1 - share
    total = _EPSILON / (1 - share).clamp(min=_EPSILON / _MAX_VARIANCE)
    return scaled * total.sqrt().float()


def _frames_to_show(best: Tensor, frame_samples: int) -> Tensor:
    """For each 20 ms, the frame to give. `best` has each frame's likeliest label.

    Longer frames are repeated. Of shorter ones, only those are dropped that repeat a label, so the
    greedy text stays the same, and a burst of labels comes a little late.
    """
    times = torch.ones_like(best).cumsum(0) * frame_samples
    ends = (times + FRAME_SAMPLES // 2) // FRAME_SAMPLES  # in frames of 20 ms
    if frame_samples < FRAME_SAMPLES:
        needed = (best != functional.pad(best, (1, 0), value=-1)[:-1]).long().cumsum(0)
        spare = functional.pad((ends - needed).float(), (_CATCH_UP_FRAMES - 1, 0))
        most_spare = functional.max_pool1d(spare[None, None], _CATCH_UP_FRAMES, 1)[0, 0]
        ends = needed + most_spare.long()
    ended = torch.zeros(ends[-1] + 1, dtype=torch.int64).scatter_add(0, ends, torch.ones_like(ends))  # type: ignore[call-overload]
    sources: Tensor = ended.cumsum(0)[:-1]
    return sources


def scale_as_sherpa(signal: Samples) -> Samples:
    """What sherpa-onnx does to a clip before the model gets it."""
    centred = signal - signal.mean(dtype=np.float64)
    scaled: Samples = (centred / np.sqrt(centred.var() + _EPSILON)).astype(np.float32)
    return scaled


def refuse_other_rates(recogniser: Recogniser) -> None:
    """sherpa-onnx resamples all audio to 16 kHz."""
    if not recogniser.task.is_speech or recogniser.sample_rate != RATE:
        raise UserError(
            f"format=sherpa is for speech at {RATE} Hz, and this model hears "
            f"{recogniser.sample_rate} Hz. Use format=onnx."
        )


def export_for_sherpa(recogniser: Recogniser, path: Path) -> float:
    """Write the model, and give its largest difference from PyTorch on clips of other sizes."""
    onnx = require("onnx", "export", "export")
    form = SherpaForm(recogniser.model, recogniser.decoder.alphabet)
    axes = {"waveform": {1: "samples"}, "log_probs": {1: "time"}}
    graph = trace(onnx, form, {"waveform": torch.zeros(1, RATE)}, ["log_probs"], axes)
    # sherpa-onnx reads the number of labels from here.
    graph.graph.output[0].type.tensor_type.shape.dim[2].dim_value = len(form.columns)
    save_onnx(graph, path)
    exported = Imitation(path, recogniser.decoder.alphabet)
    rng = np.random.default_rng(0)
    differences = []
    for samples, level in ((68_960, 0.1), (6400, 0.002)):
        signal = rng.normal(0, level, samples).astype(np.float32)
        with torch.no_grad():
            expected = form(torch.from_numpy(scale_as_sherpa(signal))[None])[0].numpy()
        differences.append(relative_difference(exported.log_probs(signal), expected))
    return refuse_difference(float(np.max(differences)))


def tokens_text(alphabet: Alphabet) -> str:
    """The lines of tokens.txt. Only a token's first character can stand for a space."""
    tokens = ["<blk>"]
    for label in columns_of(alphabet)[1:]:
        piece = alphabet.pieces[label]
        tokens.append(_SPACE + piece.strip(" ") if piece.startswith(" ") else piece)
    tokens.append(_HIGH_BYTES)  # which the model never writes
    return "".join(f"{token} {number}\n" for number, token in enumerate(tokens))


class Imitation:
    """Transcribes greedily as sherpa-onnx does, with onnxruntime alone."""

    def __init__(self, path: Path, alphabet: Alphabet) -> None:
        self._session = open_session(path)
        self._alphabet = alphabet

    def log_probs(self, signal: Samples) -> LogProbs:
        """[frames of 20 ms, labels with the blank first]."""
        [batch] = self._session.run(None, {"waveform": scale_as_sherpa(signal)[None]})
        frames: LogProbs = batch[0]
        return frames

    def __call__(self, signal: Samples) -> str:
        columns = columns_of(self._alphabet)
        tokens = greedy_decode(self.log_probs(signal), 0)
        return self._alphabet.decode(columns[token.label] for token in tokens)


def is_installed() -> bool:
    """Whether sherpa-onnx is here to check an export with."""
    return importlib.util.find_spec("sherpa_onnx") is not None


class Sherpa:
    """Transcribes with sherpa-onnx itself, through the decoding graph if one is given."""

    def __init__(self, model: Path, tokens: Path, graph: Path | None = None) -> None:
        library: Any = importlib.import_module("sherpa_onnx")
        self._recogniser = library.OfflineRecognizer.from_omnilingual_asr_ctc(
            str(model), str(tokens), num_threads=torch.get_num_threads()
        )
        if graph:  # that constructor has no argument for it
            config = self._recogniser.config
            config.ctc_fst_decoder_config.graph = str(graph)
            self._recogniser.recognizer = type(self._recogniser.recognizer)(config)

    def __call__(self, signal: Samples) -> str:
        stream = self._recogniser.create_stream()
        stream.accept_waveform(RATE, signal)
        self._recogniser.decode_stream(stream)
        return " ".join(stream.result.text.split())
