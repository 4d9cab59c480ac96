import copy
import threading

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from deepspeech_app.config.model import RnnType
from deepspeech_app.models.deepspeech.recurrent import Recurrent
from deepspeech_app.models.openmp import run_side_by_side
from deepspeech_app.models.padding import Padding

LENGTHS = [4, 9, 1, 7]


def plain(layer, x):
    """torch's own module, on one unpadded sequence at a time."""
    outputs = [layer.cell(row[None, :length])[0][0] for row, length in zip(x, LENGTHS, strict=True)]
    return sum(torch.cat(outputs).chunk(1 + layer.cell.bidirectional, dim=1))


def output_and_gradients(output, layer, x):
    gradients = torch.autograd.grad(output.sin().sum(), [x, *layer.parameters()])
    return [tensor.double() for tensor in (output, *gradients)]


@pytest.mark.parametrize(
    ("path", "width"),
    [
        ("forward", 64),
        ("forward", 192),
        ("run_packed", 32),
        ("run_padded", 7),
        ("run_padded", 64),
        ("run_padded", 384),
    ],
)
@pytest.mark.parametrize("bidirectional", [True, False])
@pytest.mark.parametrize("cell", RnnType)
def test_each_path_matches_a_plain_float64_reference(cell, bidirectional, path, width, monkeypatch):
    monkeypatch.setattr(
        "deepspeech_app.models.deepspeech.recurrent.SCAN_LSTM_FROM_WIDTH", 384
    )  # on any CPU
    torch.manual_seed(0)
    layer, x = Recurrent(cell, 6, width, bidirectional), torch.randn(4, 9, 6, requires_grad=True)
    padding = Padding(torch.tensor(LENGTHS), 9, x.device)
    actual = output_and_gradients(getattr(layer, path)(x, padding)[padding.real], layer, x)
    layer, x = copy.deepcopy(layer).double(), x.detach().double().requires_grad_()
    expected = output_and_gradients(plain(layer, x), layer, x)
    torch.testing.assert_close(actual, expected, atol=2e-5, rtol=1e-4)


def compiled_pass(lengths, scale=1.0):
    torch.manual_seed(0)
    layer = Recurrent(RnnType.lstm, 6, 128, bidirectional=True)
    x = (scale * torch.randn(len(lengths), max(lengths), 6)).requires_grad_()
    padding = Padding(torch.tensor(lengths), max(lengths), x.device)
    return [
        output_and_gradients(run(x, padding)[padding.real], layer, x)
        for run in (layer, layer.run_padded)
    ]


@given(st.lists(st.integers(1, 12), min_size=1, max_size=15), st.sampled_from([1, 30]))
def test_the_compiled_loop_matches_onednn_for_any_batch_and_saturated_gates(lengths, scale):
    actual, expected = compiled_pass(lengths, scale)
    torch.testing.assert_close(actual, expected, atol=1e-4 * scale, rtol=1e-4)


def test_the_compiled_loop_passes_on_a_nan():
    assert compiled_pass([3], float("nan"))[0][0].isnan().all()


def test_jobs_run_on_torchs_threads_and_their_errors_are_raised():
    seen = []
    torch.set_num_threads(2)
    try:
        run_side_by_side([lambda: seen.append(threading.get_ident())] * 3)
        with pytest.raises(ZeroDivisionError):
            run_side_by_side([list, lambda: 1 / 0])
        actual, expected = compiled_pass([9, 4])
    finally:
        torch.set_num_threads(1)
    assert (len(seen), len(set(seen))) == (3, 2)
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)
