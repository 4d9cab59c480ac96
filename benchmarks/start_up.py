"""Time how long `train` takes to start on many small files: the first time, and again.

python -m benchmarks.start_up FOLDER [--checkout OTHER]
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import soundfile


def write_corpus(folder: Path, count: int) -> None:
    """Different files of one second each, by 100 speakers."""
    rng = np.random.default_rng(0)
    folder.mkdir(parents=True)
    with (folder / "list.jsonl").open("w") as manifest:
        for number in range(count):
            soundfile.write(folder / f"{number}.wav", rng.normal(0, 0.1, 16_000), 16_000)
            row = {"audio_filepath": f"{number}.wav", "text": "a b", "speaker": f"s{number % 100}"}
            print(json.dumps(row), file=manifest)


def seconds_to_start(checkout: Path, manifest: Path, run: Path, cache: Path) -> float:
    """Until the run describes its data. It then finishes its one step."""
    command = [sys.executable, str(checkout / "train.py"), f"data.train_manifest={manifest}"]
    command += ["training.max_steps=1", "training.epochs=1", "data.held_out_share=0.001"]
    command += [f"checkpointing.save_folder={run}"]
    environment = os.environ | {"XDG_CACHE_HOME": str(cache), "PYTHONPATH": str(checkout)}
    start = time.perf_counter()
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as process:
        assert process.stderr
        next(line for line in process.stderr if line.startswith("Data "))
        seconds = time.perf_counter() - start
        process.communicate()
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the files, which are made if it is missing")
    parser.add_argument("--files", type=int, default=50_000)
    parser.add_argument("--checkout", type=Path, default=Path(__file__).parents[1])
    options = parser.parse_args()
    if not options.folder.exists():
        write_corpus(options.folder, options.files)
    with tempfile.TemporaryDirectory() as scratch:

        def start(name: str) -> float:
            manifest = options.folder / "list.jsonl"
            return seconds_to_start(options.checkout, manifest, Path(scratch, name), Path(scratch))

        print(f"First start: {start('run'):.1f} s")
        print(f"Resumed: {statistics.median(start('run') for _ in range(3)):.1f} s")
        print(f"Another run: {statistics.median(start(str(n)) for n in range(3)):.1f} s")


if __name__ == "__main__":
    main()
