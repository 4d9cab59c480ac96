"""What each hand-written CPU kernel gains, from file to optimizer step, on one thread and on two.

Usage: python -m benchmarks.kernels SHORT_MANIFEST LONG_MANIFEST [--only TEXT]
The stock form is torch's own operation, run so that padding changes nothing. The two take turns
on the same steps, since a shared machine's speed drifts.
"""

import argparse
import tempfile
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from statistics import median
from typing import Any
from unittest.mock import patch

from benchmarks.measure import compose, in_new_process, timed
from benchmarks.throughput import sample
from deepspeech_app.data.plan import Position
from deepspeech_app.models.processor import tune_cpu
from deepspeech_app.training.build import build_run
from deepspeech_app.training.ranks import join_ranks
from deepspeech_app.training.state import Run
from deepspeech_app.training.step import train_step

ROUNDS = 5
_RECURRENT = "deepspeech_app.models.deepspeech.recurrent"


def never(*_: Any) -> None:
    return None


# What to replace, and with what, to have the stock form.
STOCK = {
    "LSTM loop": (f"{_RECURRENT}._COMPILED_LSTM_WIDTHS", ()),
    "Scan": (f"{_RECURRENT}.is_fp32_cpu_training", never),
    "FFT convolution": ("deepspeech_app.models.deepspeech.convolution.is_fp32_cpu_training", never),
    "Packed weights": ("deepspeech_app.models.frozen_linear._has_onednn", never),
    "CTC loss": ("deepspeech_app.ctc.forward_backward.scaled_ctc_loss", never),
}


@dataclass(frozen=True)
class Case:
    kernel: str
    name: str
    clips: str  # short or long
    steps: int
    overrides: str = ""


_CLASSIC = "+experiment=classic data.batch_size=8 data.sortagrad=false"
_MIDDLE = f"{_CLASSIC} model.hidden_size=512 model.hidden_layers=3"
_HEAD = "+experiment=few_hours model.encoder=openai/whisper-tiny"
_UNCACHED = "+experiment=few_hours model.cache_gb=0"
CASES = [
    Case("LSTM loop", "default, 3 s clips", "short", 20),
    Case("LSTM loop", "default, 12 s clips", "long", 8),
    Case("LSTM loop", "few_hours, 3 s clips", "short", 12, _HEAD),
    Case("LSTM loop", "few_hours, 12 s clips", "long", 5, _HEAD),
    Case("Scan", "default with GRUs, 3 s clips", "short", 12, "model.rnn_type=gru"),
    Case("Scan", "default with plain RNNs, 3 s clips", "short", 12, "model.rnn_type=rnn"),
    Case("Scan", "3x512 GRU, 3 s clips", "short", 1, f"{_MIDDLE} model.rnn_type=gru"),
    Case("Scan", "3x512 GRU, 12 s clips", "long", 1, f"{_MIDDLE} model.rnn_type=gru"),
    Case("FFT convolution", "classic, 3 s clips", "short", 1, _CLASSIC),
    Case("FFT convolution", "3x512 LSTM, 3 s clips", "short", 1, _MIDDLE),
    Case("Packed weights", "whisper-small, 3 s clips", "short", 1, _UNCACHED),
    Case("CTC loss", "default, 3 s clips", "short", 20),
    Case("CTC loss", "default, 12 s clips", "long", 8),
    Case("CTC loss", "few_hours, 12 s clips", "long", 5, _HEAD),
]


def gain(case: Case, overrides: list[str], threads: int) -> tuple[float, float]:
    """Our milliseconds a step, and how many times as long the stock form takes."""
    tune_cpu(threads)
    config = compose(*overrides, *case.overrides.split(), "data.validate_on_train=true")
    # A run for each, since a model may prepare its kernels once.
    ours, stock = (build_run(config, None, join_ranks(config.training), {})[0] for _ in range(2))

    def train(run: Run, form: AbstractContextManager[Any]) -> None:
        with form, closing(run.loader.steps(Position(epoch=1))) as steps:
            for step in islice(steps, case.steps):
                train_step(run, step)

    def both() -> tuple[float, float]:
        our_seconds = timed(lambda: train(ours, nullcontext()))
        return our_seconds, timed(lambda: train(stock, patch(*STOCK[case.kernel])))

    both()  # compiles, and fills the caches
    rounds = [both() for _ in range(ROUNDS if case.steps > 1 else 3)]
    milliseconds = 1000 * median(ours for ours, _ in rounds) / case.steps
    return milliseconds, median(stock / ours for ours, stock in rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("short", help="It needs 160 clips of 2 to 4 s.")
    parser.add_argument("long", help="It needs 16 clips of 10 to 15 s.")
    parser.add_argument("--only", default="", help="Only the cases whose line has this text.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        manifests = {
            "short": sample(options.short, 2, 4, 20, Path(folder, "short.jsonl")),
            "long": sample(options.long, 10, 15, 2, Path(folder, "long.jsonl")),
        }
        for case in CASES:
            line = f"{case.kernel}; {case.name}"
            if options.only not in line:
                continue
            for threads in (1, 2):
                ours, ratio = in_new_process(gain, case, [manifests[case.clips]], threads)
                line += f" | {threads} threads: {ours:.0f} ms, {ratio - 1:+.0%}"
            print(line, flush=True)


if __name__ == "__main__":
    main()
