import json

import numpy as np
import onnxruntime
import pytest
import torch

from deepspeech_app.config.model import (
    BidirectionalConfig,
    Features,
    Normalization,
    RnnType,
    SpectConfig,
    UnidirectionalConfig,
)
from deepspeech_app.errors import UserError
from deepspeech_app.inference.export import export
from tests.support.models import random_recogniser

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
    session = onnxruntime.InferenceSession(export(recogniser)[0])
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
    assert export(recogniser)[1] < 1e-5


def test_a_graph_that_fixed_the_traced_length_is_refused():
    recogniser = random_recogniser(BidirectionalConfig, SpectConfig())
    recogniser.model.output.register_forward_hook(lambda _, __, y: y * (int(y.shape[1]) / 30))
    with pytest.raises(UserError, match="differs from PyTorch"):
        export(recogniser)
