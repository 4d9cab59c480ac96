import copy

import pytest
import torch

from deepspeech_app.config.model import RnnType
from deepspeech_app.models.deepspeech.recurrent import Recurrent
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
        ("run_packed", 32),
        ("run_padded", 7),
        ("run_padded", 64),
    ],
)
@pytest.mark.parametrize("bidirectional", [True, False])
@pytest.mark.parametrize("cell", RnnType)
def test_each_path_matches_a_plain_float64_reference(cell, bidirectional, path, width):
    torch.manual_seed(0)
    layer, x = Recurrent(cell, 6, width, bidirectional), torch.randn(4, 9, 6, requires_grad=True)
    padding = Padding(torch.tensor(LENGTHS), 9, x.device)
    actual = output_and_gradients(getattr(layer, path)(x, padding)[padding.real], layer, x)
    layer, x = copy.deepcopy(layer).double(), x.detach().double().requires_grad_()
    expected = output_and_gradients(plain(layer, x), layer, x)
    torch.testing.assert_close(actual, expected, atol=2e-5, rtol=1e-4)
