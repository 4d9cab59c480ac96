"""Count the operations that a step launches on a GPU, beside stock torch's. It needs no GPU.

Usage: python -m benchmarks.operations

The step runs on the meta device, in fp16, on eight clips of 10 to 12 s. Views are not counted, and
a cuDNN layer or a fused kernel counts as one. The encoder is narrow, which changes no count.
"""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks import workloads
from deepspeech_app.training.step import train_step
from tests.support.cuda_kernels import cuda_kernels
from tests.support.meta_device import META, LikeCuda


def count(step: Callable[[], object]) -> int:
    with LikeCuda() as device:
        step()  # the first makes the optimizer's state
        device.launched.clear()
        step()
    return len(device.launched)


def count_operations(name: str, folder: Path, layers: int = 24) -> dict[str, int]:
    """Those of our step, and of each stock form."""
    manifest = workloads.write_corpus(folder, 8, 10, 12)
    encoder = None
    forms = {"packed": True, "padded": False}
    if name == "trained":
        sizes = workloads.NARROW | {"num_hidden_layers": layers}
        encoder = workloads.write_encoder(folder / "encoder", **sizes)
        forms = {"transformers": True}
    keys = [*workloads.model_keys(name, encoder), "data.batch_size=8", "training.precision=fp16"]
    with cuda_kernels():
        run = workloads.build(manifest, META, *keys)
        [step] = workloads.first_steps(run, 1)
        counts = {"ours": count(partial(train_step, run, step))}
        for form, packed in forms.items():
            counts[form] = count(workloads.stock_trainer(run, packed).prepare(step.batches[0]))
    return counts


def main() -> None:
    for name in ("classic", "default", "trained"):
        with tempfile.TemporaryDirectory() as folder:
            counts = count_operations(name, Path(folder))
        print(f"{name}: {', '.join(f'{form} {number}' for form, number in counts.items())}")


if __name__ == "__main__":
    main()
