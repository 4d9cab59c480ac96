"""Each rank's memory while a whole encoder is trained, with and without sharding.

Usage: python -m benchmarks.sharding MANIFEST [OVERRIDE ...]
A step has 4 micro-batches of one 12 s clip, on any number of ranks.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import torch

from benchmarks.measure import peak_gigabytes
from benchmarks.throughput import sample
from deepspeech_app import Callback
from deepspeech_app.models.processor import stop_keeping_memory
from deepspeech_app.tensors import local_part

SETTINGS = "model=pretrained model.freeze_encoder=false optim=adam data.batch_size=1 "
SETTINGS += "training.micro_batches=4 training.epochs=1 training.max_steps=2 data.max_clips=8 "
SETTINGS += "data.held_out_share=0.01 data.augmentation.pad_prob=0"
FSDP, RECOMPUTE = "training.sharding=fsdp", "training.activation_checkpointing=true"
CASES = [(1, []), (1, [RECOMPUTE]), (2, []), (2, [FSDP]), (4, [FSDP]), (4, [FSDP, RECOMPUTE])]


class Memory(Callback):
    """On a CPU it counts all of the process, so freed memory goes back to the system."""

    def __init__(self, folder):
        self._path, self._found = Path(folder, f"rank{os.environ['RANK']}.json"), {}

    def on_start(self, state):
        stop_keeping_memory()
        Path("/proc/self/clear_refs").write_text("5")  # forgets the peak of loading

    def on_step(self, state, report):
        weights = list(state.model.parameters())
        moments = [x for each in state.optimizer.state.values() for x in each.values()]
        held = [*weights, *moments, *(p.grad for p in weights if p.grad is not None)]
        self._found["state"] = sum(local_part(x).nbytes for x in held) / 1e9
        on_gpu = state.model.device.type == "cuda"
        self._found["steps"] = (
            torch.cuda.max_memory_allocated() / 1e9 if on_gpu else peak_gigabytes()
        )

    def on_end(self, state):
        self._path.write_text(json.dumps(self._found | {"whole run": peak_gigabytes()}))


def measure(ranks: int, overrides: list[str]) -> str:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
        command += ["--master-addr=127.0.0.1", "train.py", *SETTINGS.split(), *overrides]
        command.append(f"+callbacks.memory={{_target_:benchmarks.sharding.Memory,folder:{folder}}}")
        command.append(f"checkpointing.save_folder={folder}/run")
        done = subprocess.run(command, capture_output=True, text=True)
        assert not done.returncode, done.stderr
        found = [json.loads(path.read_text()) for path in sorted(Path(folder).glob("rank*"))]
    return "; ".join(f"{key} {', '.join(f'{x[key]:.2f}' for x in found)}" for key in found[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest")
    options, more = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as folder:
        clips = sample(options.manifest, 11.5, 12.5, 1, Path(folder, "clips.jsonl"))
        for ranks, case in CASES:
            print(
                f"{ranks} ranks {case}, in GB: {measure(ranks, [clips, *case, *more])}", flush=True
            )


if __name__ == "__main__":
    main()
