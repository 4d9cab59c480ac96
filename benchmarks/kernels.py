"""What each hand-written CPU kernel gains, from file to optimizer step, on one thread and on two.

Usage: python -m benchmarks.kernels SHORT_MANIFEST LONG_MANIFEST CHUNKS [--only TEXT]
The stock form is torch's own operation, run so that padding changes nothing. The two take turns
on the same steps, since a shared machine's speed drifts.
"""

import argparse
import tempfile
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch

from benchmarks.measure import compose, in_new_process, timed
from benchmarks.throughput import sample
from deepspeech_app.data.plan import Position
from deepspeech_app.models.processor import tune_cpu
from deepspeech_app.training.build import build_run
from deepspeech_app.training.ranks import join_ranks
from deepspeech_app.training.run import Run
from deepspeech_app.training.step import train_step

ROUNDS = 6
_RECURRENT = "deepspeech_app.models.deepspeech.recurrent"


def never(*_: Any) -> None:
    return None


# What to replace, and with what, to have the stock form.
STOCK = {
    "Scan": (f"{_RECURRENT}.is_fp32_cpu_training", never),
    "Packed weights": ("deepspeech_app.models.frozen_linear._has_onednn", never),
    "CTC loss": ("deepspeech_app.ctc.forward_backward.scaled_ctc_loss", never),
}


@dataclass(frozen=True)
class Case:
    kernel: str
    name: str
    clips: str  # short, long or chunks
    steps: int
    overrides: str = ""


_CLASSIC = "+experiment=classic data.batch_size=4 data.sortagrad=false"
_MIDDLE = f"{_CLASSIC} model.hidden_size=512 model.hidden_layers=3"
_HEAD = "+experiment=few_hours model.encoder=openai/whisper-tiny"
_UNCACHED = "+experiment=few_hours model.cache_gb=0"
# With no workers, neither run loads its audio in the other's time.
_COMMON = ["data.validate_on_train=true", "data.num_workers=0"]
CASES = [
    Case("Scan", "default with GRUs, 3 s clips", "short", 4, "model.rnn_type=gru"),
    Case("Scan", "default with plain RNNs, 3 s clips", "short", 4, "model.rnn_type=rnn"),
    Case("Scan", "3x512 GRU, 3 s clips", "short", 1, f"{_MIDDLE} model.rnn_type=gru"),
    Case("Packed weights", "whisper-small, 3 s clips", "short", 1, _UNCACHED),
    Case("Packed weights", "the same in fp32", "short", 1, f"{_UNCACHED} model.allow_bf16=false"),
    Case("CTC loss", "default, 3 s clips", "short", 6),
    Case("CTC loss", "default, 12 s clips", "long", 4),
    Case("CTC loss", "basecalling", "chunks", 3, "+experiment=basecall"),
    Case("CTC loss", "few_hours, 12 s clips", "long", 3, _HEAD),
]


def gains(case: Case, manifest: str) -> str:
    """On each number of threads: our time for a step, and how much longer the stock form takes."""
    tune_cpu(None)
    config = compose(manifest, *case.overrides.split(), *_COMMON)
    # A run for each, since a model may prepare its kernels once.
    runs = [build_run(config, None, join_ranks(config.training), {}) for _ in range(2)]
    columns = []
    for threads in (1, 2):
        torch.set_num_threads(threads)
        rounds = [one_round(case, *runs) for _ in range(ROUNDS)]
        # Other work only ever adds time, so each step's quickest round is the truest.
        ours, stock = np.min(rounds, axis=0).mean(axis=0)
        columns.append(f"{1000 * ours:.0f} ms, {stock / ours - 1:+.0%}")
    return " | ".join(columns)


def one_round(case: Case, ours: Run, stock: Run) -> list[tuple[float, float]]:
    """The seconds of each step, with our kernel and without it."""
    seconds = []
    start = Position(epoch=1)
    with closing(ours.loader.steps(start)) as first, closing(stock.loader.steps(start)) as second:
        for _ in range(case.steps):
            our_seconds = timed(lambda: train_step(ours, next(first)))
            with patch(*STOCK[case.kernel]):
                stock_seconds = timed(lambda: train_step(stock, next(second)))
            seconds.append((our_seconds, stock_seconds))
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("short", help="It needs 160 clips of 2 to 4 s.")
    parser.add_argument("long", help="It needs 16 clips of 10 to 15 s.")
    parser.add_argument("chunks", help="A folder of nanopore chunks.")
    parser.add_argument("--only", default="", help="Only the cases whose line has this text.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        manifests = {
            "short": sample(options.short, 2, 4, 20, Path(folder, "short.jsonl")),
            "long": sample(options.long, 10, 15, 2, Path(folder, "long.jsonl")),
            "chunks": f"data.train_manifest={options.chunks}",
        }
        for case in CASES:
            line = f"{case.kernel}; {case.name}"
            if options.only in line:
                print(line, "|", in_new_process(gains, case, manifests[case.clips]), flush=True)


if __name__ == "__main__":
    main()
