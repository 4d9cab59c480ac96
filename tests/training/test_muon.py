import pytest
import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from deepspeech_app.training.optimizers import Muon, orthogonalise


@pytest.mark.parametrize("shape", [(8, 40), (40, 8)])
def test_an_update_keeps_its_directions_and_evens_out_their_sizes(shape):
    torch.manual_seed(0)
    left, _, right = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    core = left.T @ orthogonalise((left * torch.logspace(0, 2, 8) @ right)[None])[0] @ right.T
    torch.testing.assert_close(core, core.diag().diag(), atol=1e-4, rtol=0)
    assert 0.6 < core.diag().min() < core.diag().max() < 1.25


class LikeTf32(TorchFunctionMode):
    """Products keep 10 bits of their inputs, as some GPU images make them do by default."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        if func.__name__ in ("matmul", "baddbmm"):
            rounded = [((x.view(torch.int32) + 4096) & -8192).view(x.dtype) for x in args[-2:]]
            args = *args[:-2], *rounded
        return func(*args, **kwargs or {})


def test_coarse_products_change_little_even_of_a_gradient_of_rank_1():
    torch.manual_seed(0)
    gradient = torch.randn(1, 64, 1) @ torch.randn(1, 1, 256)
    exact = orthogonalise(gradient)
    with LikeTf32():
        coarse = orthogonalise(gradient)
    assert 0 < (coarse - exact).norm() < 0.25 * exact.norm()


def test_it_follows_torchs_muon_for_matrices_and_adamw_for_the_rest():
    torch.manual_seed(0)
    shapes = [(24, 8), (8, 24), (24, 8), (24,)]
    ours, theirs = ([nn.Parameter(torch.ones(shape)) for shape in shapes] for _ in range(2))
    shared = {"lr": 0.1, "weight_decay": 0.1}
    optimizers = [
        Muon(ours, ours[:3], **shared),
        torch.optim.Muon(theirs[:3], momentum=0.9, adjust_lr_fn="match_rms_adamw", **shared),
        torch.optim.AdamW(theirs[3:], **shared),
    ]
    for _ in range(5):
        for mine, other in zip(ours, theirs, strict=True):
            mine.grad = torch.randn_like(mine)
            other.grad = mine.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close(ours[:3], theirs[:3], atol=0.01, rtol=0)  # torch's is in bfloat16
    torch.testing.assert_close(ours[3], theirs[3])
