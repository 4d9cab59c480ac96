"""The memory that a step would take on a GPU, beside the estimate that sizes batches.

Usage: python -m benchmarks.activations

It needs no GPU. A step runs on the meta device, which keeps count of every live tensor, with the
optimizer's state and the gradients in place. cuDNN's workspaces and CUDA's context are not seen.
"""

import tempfile
from pathlib import Path
from typing import NamedTuple

from benchmarks import workloads
from deepspeech_app.training.memory import Footprint
from deepspeech_app.training.run import Run
from deepspeech_app.training.step import batch_losses, train_step
from tests.support.cuda_kernels import cuda_kernels
from tests.support.meta_device import META, LikeCuda

RECOMPUTE = "training.activation_checkpointing=true"
CASES = [  # the model, its clips, their seconds, and more keys
    ("default", 8, 30, []),
    ("classic", 8, 30, []),
    ("trained", 8, 12, []),
    ("trained", 1, 30, []),
    ("trained", 2, 30, [RECOMPUTE]),
    ("trained", 2, 30, ["training.precision=fp32"]),
]


class Memory(NamedTuple):
    fixed: int  # bytes of weights, gradients and moments
    activations: int
    seconds: float  # of the padded batch


def measure(run: Run) -> Memory:
    """The peak of a run's first step, which has its longest clips."""
    [step] = workloads.first_steps(run, 1)
    batch = step.batches[0]
    with LikeCuda() as device:
        train_step(run, step)
        held = device.peak_bytes = device.live_bytes
        batch_losses(run, batch).sum().backward()
    weights = sum(weight.nbytes for weight in run.state.model.parameters())
    return Memory(weights + held, device.peak_bytes - held, batch.signals.numel() / workloads.RATE)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        encoder = workloads.write_encoder(Path(folder, "encoder"))
        for name, clips, seconds, more in CASES:
            manifest = workloads.write_corpus(Path(folder), clips, seconds, seconds)
            keys = [*workloads.model_keys(name, encoder), f"data.batch_size={clips}"]
            keys += [*workloads.AS_RECORDED, "training.precision=fp16", *more]
            with cuda_kernels():
                run = workloads.build(manifest, META, *keys)
                found = measure(run)
            footprint = Footprint.of(run.state.model, run.config.training.precision)
            print(
                f"{name}, {clips} x {seconds} s {' '.join(more)}: {found.fixed / 1e9:.2f} GB, and "
                f"{found.activations / found.seconds / 1e6:.0f} MB a second "
                f"(estimated {footprint.bytes_per_second(RECOMPUTE in more) / 1e6:.0f})"
            )


if __name__ == "__main__":
    main()
