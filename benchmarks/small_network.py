"""Training speed of the 3x128 network, here and in another checkout, by their own `train.py`.

Usage: python -m benchmarks.small_network CHECKOUT SHORT_MANIFEST LONG_MANIFEST [OVERRIDE ...]
The checkouts take turns, since a shared machine's speed drifts. The first epoch is not counted.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from benchmarks.throughput import sample
from tests.support import runs

SETTINGS = "optim=adam model.dropout=0.2 model.normalization=utterance data.batch_seconds=16 "
SETTINGS += "training.epochs=4 visualization.log_every=1 data.validate_on_train=true"
# Format version 1 has none of these keys.
NEWER = [f"++data.augmentation.{name}_prob=0" for name in ("pad", "join", "telephone")]


def speed(checkout: Path, overrides: list[str]) -> float:
    has_newer = "pad_prob" in (checkout / "deepspeech_app/config/data.py").read_text()
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "train.py", *SETTINGS.split(), *NEWER * has_newer, *overrides]
        command.append(f"checkpointing.save_folder={folder}")
        subprocess.run(command, cwd=checkout, check=True, capture_output=True)
        steps = [step for step in runs.events(folder, "step") if step["epoch"] > 1]
    return sum(step["audio_seconds"] for step in steps) / sum(step["seconds"] for step in steps)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("short")
    parser.add_argument("long")
    parser.add_argument("--rounds", type=int, default=3)
    options, more = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as folder:
        for name, manifest in {
            "3 s clips": sample(options.short, 2, 4, 20, Path(folder, "short.jsonl")),
            "12 s clips": sample(options.long, 11, 13, 4, Path(folder, "long.jsonl")),
        }.items():
            pairs = [
                [speed(checkout, [manifest, *more]) for checkout in (Path(), options.checkout)]
                for _ in range(options.rounds)
            ]
            figures = ", ".join(f"{ours:.0f} against {other:.0f}" for ours, other in pairs)
            ratio = median(ours / other for ours, other in pairs)
            print(f"{name}: {figures} audio s/s; median ratio {ratio:.2f}", flush=True)


if __name__ == "__main__":
    main()
