import torch
from hypothesis import example, given
from hypothesis import strategies as st
from torch.nn import functional

from deepspeech_app.models.deepspeech.convolution import convolve, fft_convolve

odd = st.integers(0, 6).map(lambda n: 2 * n + 1)
sizes, steps = st.integers(1, 20), st.integers(1, 4)


@given(st.tuples(sizes, sizes), st.tuples(odd, odd), st.tuples(steps, steps))
@example((30, 161), (11, 41), (2, 2))
@example((30, 81), (11, 21), (1, 2))
def test_the_fourier_path_matches_a_plain_float64_convolution(size, kernel, stride):
    torch.manual_seed(0)
    inputs = [torch.randn(2, *size, 3), torch.randn(4, 3, *kernel) / 10]
    x, weight = (tensor.clone().requires_grad_() for tensor in inputs)
    x64, weight64 = (tensor.double().requires_grad_() for tensor in inputs)
    margins = [side // 2 for side in kernel]
    plain = functional.conv2d(x64.permute(0, 3, 1, 2), weight64, None, stride, margins)
    fast, push = fft_convolve(x, weight, stride).permute(0, 3, 1, 2), torch.randn_like(plain)
    actual = [fast, *torch.autograd.grad(fast, [x, weight], push.float())]
    expected = [plain, *torch.autograd.grad(plain, [x64, weight64], push)]
    torch.testing.assert_close(actual, expected, atol=2e-4, rtol=1e-5, check_dtype=False)


@given(sizes, odd, steps)
def test_a_raw_signals_convolution_matches_a_plain_one(frames, kernel, stride):
    torch.manual_seed(0)
    x, weight, bias = torch.randn(2, frames, 3), torch.randn(4, 3, kernel), torch.randn(4)
    plain = functional.conv1d(x.mT.double(), weight.double(), bias.double(), stride, kernel // 2)
    fast = convolve(x[:, :, None], weight[..., None], bias, (stride, 1))
    torch.testing.assert_close(fast[:, :, 0], plain.mT.float())
