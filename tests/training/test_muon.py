import pytest
import torch
from torch import nn

from deepspeech_app.training.optimizers import Muon, orthogonalise


@pytest.mark.parametrize("shape", [(8, 40), (40, 8)])
def test_an_update_keeps_its_directions_and_evens_out_their_sizes(shape):
    torch.manual_seed(0)
    left, _, right = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    core = left.T @ orthogonalise(left * torch.logspace(0, 2, 8) @ right) @ right.T
    torch.testing.assert_close(core, core.diag().diag(), atol=1e-4, rtol=0)
    assert 0.6 < core.diag().min() < core.diag().max() < 1.25


@pytest.mark.skipif(not hasattr(torch.optim, "Muon"), reason="this torch has no Muon")
def test_it_follows_torchs_muon_for_matrices_and_adamw_for_the_rest():
    torch.manual_seed(0)
    ours, theirs = ([nn.Parameter(torch.ones(s)) for s in [(24, 8), (24,)]] for _ in range(2))
    shared = {"lr": 0.1, "weight_decay": 0.1}
    optimizers = [
        Muon(ours, ours[:1], **shared),
        torch.optim.Muon(theirs[:1], momentum=0.9, adjust_lr_fn="match_rms_adamw", **shared),
        torch.optim.AdamW(theirs[1:], **shared),
    ]
    for _ in range(5):
        for mine, other in zip(ours, theirs, strict=True):
            mine.grad = torch.randn_like(mine)
            other.grad = mine.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close(ours[0], theirs[0], atol=0.01, rtol=0)  # torch's is in bfloat16
    torch.testing.assert_close(ours[1], theirs[1])
