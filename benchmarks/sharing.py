"""The demo's step time, alone and beside a second training, for each way that OpenMP can wait.

Usage: python -m benchmarks.sharing [--spins 100 1000] [OVERRIDE ...]
Run it on an idle machine. For the times alone, the policies take turns of a few steps, because a
machine's speed drifts. All of them take the same steps, so their weights can be compared too.
"""

import argparse
import hashlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from statistics import fmean, median
from typing import Any, NamedTuple

from deepspeech_app import Callback

_TURN_STEPS = 10
_VARIABLES = ("OMP_NUM_THREADS", "OMP_WAIT_POLICY", "GOMP_SPINCOUNT")
_SETTINGS = (
    "+callbacks.turns._target_=benchmarks.sharing.Turns",
    "data.sortagrad=false",
    "training.device=cpu",
    "training.validate_each_epoch=false",
    "checkpointing.checkpoint_seconds=0",
)
_STOCK = "OpenMP's default"

Environment = dict[str, str]
Training = subprocess.Popen[str]


class Turn(NamedTuple):
    step_seconds: float
    weights: str  # a digest


class Turns(Callback):
    """Prints a `Turn` after every few steps, and waits for a line on stdin."""

    def on_start(self, state: Any) -> None:
        self._start = time.perf_counter()

    def on_step(self, state: Any, report: Any) -> None:
        if report.step % _TURN_STEPS:
            return
        seconds = (time.perf_counter() - self._start) / _TURN_STEPS
        weights = b"".join(each.detach().numpy().tobytes() for each in state.model.parameters())
        print(seconds, hashlib.sha256(weights).hexdigest(), flush=True)
        input()
        self._start = time.perf_counter()


@contextmanager
def start_pair(policy: Environment, overrides: list[str]) -> Iterator[list[Training]]:
    """Start two trainings, and let them take a first turn to warm up."""
    inherited = {name: value for name, value in os.environ.items() if name not in _VARIABLES}
    command = [sys.executable, "train.py", *_SETTINGS, *overrides]
    with ExitStack() as stack:
        pair = []
        for _ in range(2):
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            training = subprocess.Popen(
                [*command, f"checkpointing.save_folder={folder}"],
                env=inherited | policy,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
            )
            pair.append(stack.enter_context(training))
            stack.callback(training.kill)
        for training in pair:
            _end_of_turn(training)
        yield pair


def _end_of_turn(training: Any) -> Turn:
    line = training.stdout.readline()
    if not line:
        sys.exit(f"A training ended early:\n{training.stderr.read()}")
    seconds, weights = line.split()
    return Turn(float(seconds), weights)


def take_turn(together: list[Training]) -> list[Turn]:
    for training in together:
        print(file=training.stdin, flush=True)
    return [_end_of_turn(training) for training in together]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--spins", type=int, nargs="*", default=[100, 1000])
    parser.add_argument("--turns", type=int, default=18, help="alone; a third as many side by side")
    options, overrides = parser.parse_known_args()
    policies = {
        _STOCK: {"GOMP_SPINCOUNT": "300000"},
        "Ours": {},
        **{f"GOMP_SPINCOUNT={count}": {"GOMP_SPINCOUNT": str(count)} for count in options.spins},
        "OMP_WAIT_POLICY=PASSIVE": {"OMP_WAIT_POLICY": "PASSIVE"},
        "OMP_NUM_THREADS=1": {"OMP_NUM_THREADS": "1"},
    }
    alone: dict[str, list[Turn]] = {name: [] for name in policies}
    shared: dict[str, list[Turn]] = {name: [] for name in policies}
    with ExitStack() as stack:
        pairs = {
            name: stack.enter_context(start_pair(policy, overrides))
            for name, policy in policies.items()
        }
        for number in range(options.turns):  # the two alternate, so they stay at the same step
            for name, pair in pairs.items():
                alone[name] += take_turn([pair[number % 2]])
        for _ in range(max(1, options.turns // 3)):
            for name, pair in pairs.items():
                shared[name] += take_turn(pair)
    print("| Policy | A step alone | Against the default | Two side by side | Same weights |")
    print("|---|---|---|---|---|")
    for name in policies:
        turns = list(zip(alone[name], alone[_STOCK], strict=True))
        ratio = median(ours.step_seconds / stock.step_seconds for ours, stock in turns)
        is_same = all(ours.weights == stock.weights for ours, stock in turns)
        cells = _milliseconds(alone[name]), f"{ratio:.2f}", _milliseconds(shared[name])
        print(f"| {name} | {' | '.join(cells)} | {'yes' if is_same else 'no'} |")


def _milliseconds(turns: list[Turn]) -> str:
    return f"{1000 * fmean(turn.step_seconds for turn in turns):.0f} ms"


if __name__ == "__main__":
    main()
