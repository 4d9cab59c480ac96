import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch

from deepspeech_app.cli import export as command
from deepspeech_app.config.inference import ExportConfig, ModelPathConfig
from deepspeech_app.config.model import (
    BidirectionalConfig,
    Features,
    Normalization,
    RnnType,
    SpectConfig,
    UnidirectionalConfig,
)
from deepspeech_app.errors import UserError
from deepspeech_app.export import onnx_files
from deepspeech_app.export.graph import export
from deepspeech_app.export.onnx_model import OnnxModel
from deepspeech_app.export.quantisation import quantise
from deepspeech_app.export.source import Source
from tests.support.media import speech_like
from tests.support.models import random_recogniser

FILE, SMALL = Path("model.onnx"), Path("small.onnx")
RAW = {"conv_kernels": [[1, 5], [1, 5]], "normalization": Normalization.none}


@pytest.mark.parametrize(
    ("cls", "spect", "options"),
    [
        (BidirectionalConfig, SpectConfig(), {}),
        (UnidirectionalConfig, SpectConfig(), {"rnn_type": RnnType.gru}),
        (BidirectionalConfig, SpectConfig(22_050, features=Features.linear), {"layer_norm": False}),
        (BidirectionalConfig, SpectConfig(1000, features=Features.raw), RAW),
    ],
)
def test_onnx_matches_pytorch_at_other_sizes_and_loads_quietly(cls, spect, options, capfd):
    recogniser = random_recogniser(cls, spect, **options)
    export(recogniser, FILE)
    session = onnxruntime.InferenceSession(FILE)
    assert capfd.readouterr().err == ""
    assert json.loads(session.get_modelmeta().custom_metadata_map["labels"]) == ["", "a", "b", "c"]
    batch = np.random.default_rng(1).normal(0, 0.1, (5, 9001)).astype(np.float32)
    for inputs in ({}, {"lengths": np.array([9001, 400, 5000, 8999, 1])}):
        rows, frames = session.run(None, {"waveforms": batch, **inputs})
        signals = [row[:n] for row, n in zip(batch, inputs.get("lengths", [9001] * 5), strict=True)]
        for row, count, expected in zip(rows, frames, recogniser.run(signals), strict=True):
            np.testing.assert_allclose(row[:count], expected, atol=1e-4, rtol=0)


def test_a_very_sure_model_is_not_refused_for_its_rounding():
    recogniser = random_recogniser(BidirectionalConfig, SpectConfig())
    unlikely = torch.tensor([0, 1e5, 1e5, 1e5])  # float32 has steps of 0.008 there
    recogniser.model.output.register_forward_hook(lambda _, __, y: 1e4 * y - unlikely)
    assert export(recogniser, FILE) < 1e-5


def test_a_graph_that_fixed_the_traced_length_is_refused():
    recogniser = random_recogniser(BidirectionalConfig, SpectConfig())
    recogniser.model.output.register_forward_hook(lambda _, __, y: y * (int(y.shape[1]) / 30))
    with pytest.raises(UserError, match="differs from PyTorch"):
        export(recogniser, FILE)


@pytest.mark.parametrize("cls", [BidirectionalConfig, UnidirectionalConfig])
@pytest.mark.parametrize("cell", RnnType)
def test_int8_is_smaller_close_and_quiet(cls, cell, capfd):
    recogniser = random_recogniser(cls, rnn_type=cell, hidden_size=256)
    export(recogniser, FILE, streaming=cls is UnidirectionalConfig)
    quantise(FILE, SMALL)
    assert SMALL.stat().st_size < FILE.stat().st_size / 1.9  # the Fourier basis stays in fp32
    metadata = onnxruntime.InferenceSession(SMALL).get_modelmeta().custom_metadata_map
    assert json.loads(metadata["sample_rate"]) == 16_000
    assert capfd.readouterr().err == ""
    signal = speech_like(2, 16_000)
    [found], [expected] = OnnxModel(SMALL).run([signal]), recogniser.run([signal])
    assert 0 < np.abs(found - expected).mean() < 0.1 * expected.std(0).mean()


@pytest.mark.parametrize("options", [{}, {"rnn_type": RnnType.gru, "layer_norm": False}])
def test_a_streaming_export_gives_the_offline_frames_for_any_chunks(options):
    recogniser = random_recogniser(UnidirectionalConfig, **options)
    export(recogniser, FILE, streaming=True)
    session = onnxruntime.InferenceSession(FILE)
    rng, whole = np.random.default_rng(0), speech_like(5, 16_000)
    for length in (0, 1, 480, 5000, 79_999):
        state = {
            each.name: np.zeros([0 if isinstance(n, str) else n for n in each.shape], np.float32)
            for each in session.get_inputs()[2:]
        }
        cuts = sorted([0, 3, 3, *rng.integers(0, length + 1, 30)])
        chunks, frames = np.split(whole[:length], cuts), []
        for number, chunk in enumerate(chunks, 1):
            inputs = {"samples": chunk, "last": np.array(number == len(chunks))}
            log_probs, *values = session.run(None, inputs | state)
            frames.append(log_probs)
            state = dict(zip(state, values, strict=True))
            assert len(state["recent_samples"]) < 4 * 16_000
        expected = recogniser.run([whole[:length]])[0]
        np.testing.assert_allclose(np.concatenate(frames), expected, atol=1e-3)


def test_a_bidirectional_model_is_not_exported_for_streaming():
    with pytest.raises(UserError, match="cannot stream: it is bidirectional"):
        export(random_recogniser(BidirectionalConfig), FILE, streaming=True)


def test_weights_too_large_for_one_file_are_written_beside_it(monkeypatch):
    recogniser = random_recogniser(BidirectionalConfig)
    monkeypatch.setattr(command, "open_source", lambda _: Source({}, "any", recogniser))
    monkeypatch.setattr(onnx_files, "MAX_INLINE_BYTES", 10_000)
    signal = speech_like(1, 16_000)
    [expected] = recogniser.run([signal])
    for int8, tolerance in ((False, 1e-4), (True, 0.1)):  # the second replaces the first
        command.run(ExportConfig(ModelPathConfig("any"), str(FILE), int8), None)
        assert sorted(path.name for path in Path().glob("*onnx*")) == [
            "model.onnx",
            "model.onnx.data",
            "model.onnx.md",
        ]
        assert Path("model.onnx.data").stat().st_size > 10_000
        rows, _ = onnxruntime.InferenceSession(FILE).run(None, {"waveforms": signal[None]})
        np.testing.assert_allclose(rows[0], expected, atol=tolerance)
