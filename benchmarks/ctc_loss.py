"""Our CTC forward-backward pass against torch's, with the gradient, on a GPU or else a CPU.

Usage: python -m benchmarks.ctc_loss [THREADS]
"""

import sys
from functools import partial
from statistics import median

import torch
from torch.nn import functional

from benchmarks.measure import timed
from deepspeech_app.ctc.device_loss import device_ctc_loss
from deepspeech_app.ctc.forward_backward import scaled_ctc_loss
from deepspeech_app.models.device import choose_device
from deepspeech_app.models.processor import tune_cpu

SHAPES = {  # batch, frames, labels, target length
    "5 clips of 3 s": (5, 100, 30, 40),
    "1 clip of 12 s": (1, 400, 30, 180),
    "8 clips of 12 s": (8, 400, 30, 180),
    "16 nanopore chunks": (16, 400, 5, 130),
}


def torch_loss(log_probs, lengths, targets, target_lengths, blank):
    arguments = log_probs.transpose(0, 1), targets, lengths, target_lengths
    return functional.ctc_loss(*arguments, blank, "sum")


def both_passes(loss, logits, arguments):
    loss(logits.log_softmax(-1), *arguments).backward()
    logits.grad[0, 0, 0].item()  # waits for the GPU


def main() -> None:
    tune_cpu(int(sys.argv[1]) if len(sys.argv) > 1 else None)
    torch.manual_seed(0)
    device = choose_device()
    own = scaled_ctc_loss if device.type == "cpu" else device_ctc_loss
    for name, (batch, frames, labels, length) in SHAPES.items():
        logits = torch.randn(batch, frames, labels, device=device, requires_grad=True)
        targets = torch.randint(1, labels, [batch * length])
        arguments = torch.full([batch], frames), targets, torch.full([batch], length), 0
        work = [partial(both_passes, f, logits, arguments) for f in (own, torch_loss)]
        times = [[timed(each) for each in work] for _ in range(30)]
        ours, theirs = (1000 * median(column) for column in zip(*times, strict=True))
        print(f"{name}: ours {ours:.1f} ms, torch {theirs:.1f} ms, {theirs / ours:.1f}x")


if __name__ == "__main__":
    main()
