"""What an intermediate loss may rely on, in every model that offers `early_logits`."""

import copy
from pathlib import Path

import pytest
import torch

from deepspeech_app.config.model import (
    BidirectionalConfig,
    PretrainedConfig,
    RnnType,
    SpectConfig,
    UnidirectionalConfig,
)
from deepspeech_app.models.batch_norm import BatchStatistics
from deepspeech_app.models.registry import build_model
from tests.support.encoders import save_encoder

SIZE = {"hidden_size": 16, "hidden_layers": 3}
CONFIGS = {
    "bidirectional": BidirectionalConfig(**SIZE),
    "batch_norm": BidirectionalConfig(**SIZE, layer_norm=False, rnn_type=RnnType.gru),
    "unidirectional": UnidirectionalConfig(**SIZE, layer_norm=False),
    "frozen_encoder": PretrainedConfig("whisper", **SIZE),
    "trained_encoder": PretrainedConfig("wav2vec2", **SIZE, freeze_encoder=False),
}


@pytest.fixture(params=CONFIGS)
def model(request):
    """In training mode, where dropout, tempo changes and batch statistics are all on."""
    config = CONFIGS[request.param]
    if isinstance(config, PretrainedConfig):
        save_encoder(config.encoder, Path(config.encoder))
    torch.manual_seed(0)
    return build_model(config, SpectConfig(), 5).train()


def run(model):
    torch.manual_seed(1)
    return model(0.1 * torch.randn(3, 8000), torch.tensor([5000, 8000, 2999]))


def recurrent_layers(model):
    return model.head.convolutions if isinstance(model.config, PretrainedConfig) else model.rnns


def has_gradients(module):
    return any(each.grad is not None and each.grad.any() for each in module.parameters())


def test_each_layer_gives_logits_for_the_same_frames_and_the_last_gives_the_models_own(model):
    output = run(model)
    first, second, last = (logits() for logits in output.early_logits)
    assert first.shape == second.shape == output.logits.shape
    assert not first.allclose(second)
    assert not second.allclose(last)
    assert last.equal(output.logits)


@pytest.mark.parametrize("layer", range(3))
def test_their_gradient_reaches_the_layers_below_and_none_above(model, layer):
    run(model).early_logits[layer]().sin().sum().backward()
    reached = [has_gradients(block) for block in recurrent_layers(model)]
    assert reached == [number <= layer for number in range(3)]
    assert has_gradients(model.output)
    if isinstance(model.config, PretrainedConfig):
        assert has_gradients(model.encoder) != model.config.freeze_encoder
    else:
        assert has_gradients(model.convs[0])


def test_calling_them_changes_neither_the_logits_nor_the_running_statistics(model):
    def step(model, early_layers):
        statistics = BatchStatistics(model)
        output = run(model)
        for logits in output.early_logits[:early_layers]:
            logits()
        output.logits.sin().sum().backward()
        statistics.apply(torch.cat(statistics.take())[None])
        return output.logits, model.state_dict(), [each.grad for each in model.output.parameters()]

    before = copy.deepcopy(model.state_dict())
    expected = step(copy.deepcopy(model), early_layers=0)
    torch.testing.assert_close(step(model, early_layers=2), expected, atol=0, rtol=0)
    variances = [name for name in before if name.endswith("running_var")]
    assert variances
    assert not any(model.state_dict()[name].equal(before[name]) for name in variances)


def test_in_bf16_they_are_close_to_fp32_and_have_finite_gradients(model):
    exact = run(model.eval()).early_logits[0]()
    with torch.autocast("cpu", torch.bfloat16):
        rounded = run(model).early_logits[0]()
        in_training = run(model.train()).early_logits[0]()
    assert rounded.dtype == in_training.dtype == torch.bfloat16
    assert (rounded - exact).norm() < 0.1 * exact.norm()
    in_training.float().sin().sum().backward()
    assert has_gradients(recurrent_layers(model)[0])
    assert all(each.grad.isfinite().all() for each in model.parameters() if each.grad is not None)
