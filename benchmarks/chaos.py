"""Train on AN4 through stops and outages, and compare with an undisturbed run.

Usage: python -m benchmarks.chaos [--stops 200] [--stores file gcs s3] [OVERRIDE ...]
Needs `prepare corpus=an4 target=data/an4`, and the packages that `make test` installs.

The stops are shared between the stores. Each launch has one or two ranks. On a bucket, the data is
packed there too, requests fail at random, and each launch has an empty disk.
"""

import argparse
import json
import math
import os
import random
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from statistics import median

from matplotlib import pyplot

from benchmarks.buckets import open_bucket, pack_into
from deepspeech_app.data.clips import load_clips
from tests.support import runs
from tests.support.loopback import free_port, stay_on_loopback, wait_until
from tests.support.proxy import Proxy

TRAIN = [
    *(sys.executable, "train.py", "+experiment=an4", "training.epochs=5", "training.threads=1"),
    *("training.micro_batches=2", "data.batch_seconds=8"),
    *("visualization.log_every=1", "checkpointing.checkpoint_seconds=0.5"),
]
SPLITS = ("train", "val")
SHARE_IN_START_UP, SHARE_OF_TWO_RANKS = 0.15, 0.3
SHARE_WITH_OUTAGE, SHARE_WITH_OVERLAP = 0.25, 0.15


@dataclass
class Tally:
    to_first_step: list[float] = field(default_factory=list)
    resumed_at: list[int] = field(default_factory=list)
    to_exit: list[float] = field(default_factory=list)
    lost_steps: dict[str, list[int]] = field(default_factory=lambda: {"SIGKILL": [], "SIGTERM": []})
    events: Counter[str] = field(default_factory=Counter)


class Launch:
    """Its ranks get the variables that torchrun sets."""

    def __init__(self, command: list[str], folder: Path, ranks: int = 1) -> None:
        self.folder, self.started = folder, time.monotonic()
        group = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
        arguments = [*command, f"checkpointing.save_folder={folder}"]
        arguments += [f"data.cache_dir={folder}/cache"]
        with tempfile.NamedTemporaryFile("a", dir=folder.parent, delete=False) as log:
            self._log, self.processes = Path(log.name), []
            for rank in range(ranks):
                own = group | {"RANK": str(rank), "WORLD_SIZE": str(ranks)} if ranks > 1 else {}
                self.processes.append(subprocess.Popen(arguments, stderr=log, env=os.environ | own))

    @property
    def log(self) -> str:
        return self._log.read_text()

    def send(self, number: int) -> None:
        for process in self.processes:
            process.send_signal(number)

    def wait(self, *codes: int) -> None:
        assert {process.wait(1800) for process in self.processes} <= {*codes}, self.log

    def last_step(self) -> int:
        path = self.folder / "metrics.jsonl"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return int(json.loads(lines[-1])["step"]) if lines else 0

    def wait_for_first_step(self) -> int:
        """Returns the step that it resumed from."""
        wait_until(lambda: self._has_ended() or self.last_step())
        resumed = re.search(r"Resuming +step (\d+)", self.log)
        start = int(resumed[1]) if resumed else 0
        wait_until(lambda: self._has_ended() or self.last_step() > start)
        return start

    def _has_ended(self) -> bool:
        assert self.processes[0].poll() in (None, 0), self.log
        return self.processes[0].poll() == 0


def disturb(
    command: list[str],
    folder: Path,
    stops: int,
    steps: list[float],
    outage: Callable[[float], None],
    local: bool,
) -> Tally:
    """`steps` are the undisturbed run's step times. The stops are spread over what remains."""
    rng, tally = random.Random(0), Tally()
    unsettled: tuple[str, int] | None = None  # the last signal, and the step it had reached
    for left in range(stops, -1, -1):
        if local:
            (folder / "metrics.jsonl").unlink(missing_ok=True)  # so that new steps stand out
        else:
            shutil.rmtree(folder, ignore_errors=True)  # a new machine
        ranks = 1 + (rng.random() < SHARE_OF_TWO_RANKS)
        tally.events["launches with two ranks"] += ranks - 1
        launch = Launch(command, folder, ranks)
        number = rng.choice([signal.SIGKILL, signal.SIGTERM])
        if left and rng.random() < SHARE_IN_START_UP:
            time.sleep(rng.uniform(0.2, min(tally.to_first_step, default=2)))
            launch.send(number)
            launch.wait(-9, 143, *[1] * (ranks > 1))  # a rank may see its peer go first
            tally.events["stops in start-up"] += 1
            continue
        start = launch.wait_for_first_step()
        tally.to_first_step.append(time.monotonic() - launch.started)
        tally.resumed_at.append(start)
        if unsettled:
            tally.lost_steps[unsettled[0]].append(unsettled[1] - start)
        if not left:
            break
        if rng.random() < SHARE_WITH_OUTAGE:
            outage(rng.uniform(0.2, 2))
            tally.events["data outages"] += 1
        if rng.random() < SHARE_WITH_OVERLAP:
            launch = overlap(launch, command, local)
            tally.events["overlaps"] += 1
        time.sleep(rng.uniform(0, 1.4) * sum(steps[launch.last_step() :]) / ranks / (left + 3))
        sent = time.monotonic()
        launch.send(number)
        launch.wait(-9, 143)
        unsettled = number.name, launch.last_step()
        if number is signal.SIGTERM:
            tally.to_exit.append(time.monotonic() - sent)
    launch.wait(0)
    return tally


def overlap(older: Launch, command: list[str], local: bool) -> Launch:
    """Freeze a launch, as a machine that seems lost, and start another. Returns the survivor."""
    older.send(signal.SIGSTOP)
    if local:
        newer = Launch(command, older.folder)
        newer.wait(1)
        assert "Another process is already training" in newer.log, newer.log
        older.send(signal.SIGCONT)
        return older
    newer = Launch(command, Path(tempfile.mkdtemp(dir=older.folder.parent)))
    newer.wait_for_first_step()
    older.send(signal.SIGCONT)
    older.wait(1)
    assert "A newer launch has taken over" in older.log, older.log
    return newer


def copy_corpus(target: Path) -> None:
    """A copy that can be taken away."""
    target.mkdir()
    for split in SPLITS:
        table = load_clips([f"data/an4/{split}.jsonl"])
        names = [Path(shutil.copy(path, target)).name for path in table.paths]
        rows = zip(names, table.texts, strict=True)
        runs.write_lines(target / f"{split}.jsonl", ({"audio": a, "text": t} for a, t in rows))


def hide_folder(folder: Path, seconds: float) -> None:
    hidden = folder.rename(folder.with_suffix(".hidden"))
    time.sleep(seconds)
    hidden.rename(folder)


def hide_shards(proxy: Proxy, seconds: float) -> None:
    fault = proxy.add(404, "download.*tar", times=math.inf)
    time.sleep(seconds)
    proxy.faults.remove(fault)


@contextmanager
def faulty_bucket(kind: str, corpus: Path) -> Iterator[tuple[Proxy, list[str]]]:
    """About one request in twenty fails, in any of the ways that the proxy knows."""
    with open_bucket(kind) as proxy:
        data = [f"data.{s}_manifest={pack_into(proxy, corpus / f'{s}.jsonl')}" for s in SPLITS]
        rng = random.Random(1)
        for _ in range(1000):
            fault = rng.choice([429, 503, "reset", "stall", "lose_reply", "cut", "corrupt"])
            on = "download" if fault in ("cut", "corrupt") else ""
            proxy.add(fault, on, skip=rng.randrange(20_000))
        yield proxy, [*data, *proxy.arguments(timeout_seconds=1)]


def seconds_to_run(code: str) -> float:
    times = []
    for _ in range(3):
        start = time.monotonic()
        subprocess.run([sys.executable, "-c", f"{code}; import os; os._exit(0)"], check=True)
        times.append(time.monotonic() - start)
    return median(times)


def report(store: str, tally: Tally, steps: list[float]) -> None:
    print(f"{store}: bit-identical to the undisturbed run")
    print(f"  {', '.join(f'{count} {name}' for name, count in tally.events.items())}")
    for name, lost in tally.lost_steps.items():
        seconds = sum(lost) * median(steps)
        print(f"  {len(lost)} {name}s in training lost {sum(lost)} steps ({seconds:.1f} s) in all")
    print(f"  restart to first step: median {median(tally.to_first_step):.1f} s")
    print(
        f"  SIGTERM to exit: median {median(tally.to_exit):.1f} s, most {max(tally.to_exit):.1f} s",
        flush=True,
    )


def draw(reference: Path, disturbed: Path, tally: Tally, kills: int, path: str) -> None:
    figure, panels = pyplot.subplots(1, 2, figsize=(9, 2.9), layout="constrained")
    lines = [
        (reference, "never stopped", "#a9c9ea", 5),
        (disturbed, f"stopped {kills} times", "#b3470b", 1),
    ]
    for panel, kind, name in zip(panels, ("step", "validation"), ("loss", "wer"), strict=True):
        for folder, label, colour, width in lines:
            rows = runs.events(folder, kind)[:: 5 if kind == "step" else 1]
            steps, values = ([row[key] for row in rows] for key in ("step", name))
            panel.plot(steps, values, color=colour, linewidth=width, label=label)
        resumes = tally.resumed_at[1:]
        panel.plot(resumes, [0] * len(resumes), "|", color="#333333", label="resumed here")
        panel.set(xlabel="step", title="Training loss" if kind == "step" else "Validation WER (%)")
        panel.spines[["top", "right"]].set_visible(False)
    panels[1].legend(frameon=False)
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stops", type=int, default=200)
    stores = ["file", "gcs", "s3"]
    parser.add_argument("--stores", nargs="+", choices=[*stores, "oss"], default=stores)
    parser.add_argument("--picture", help="draw the run on disk here")
    options, overrides = parser.parse_known_args()
    stay_on_loopback()
    print(f"import torch: {seconds_to_run('import torch'):.1f} s")
    with_optimizer = seconds_to_run("import torch; torch.optim.AdamW([torch.zeros(1)])")
    print(f"import torch and make an optimizer: {with_optimizer:.1f} s")
    stops = math.ceil(options.stops / len(options.stores))
    with tempfile.TemporaryDirectory() as temporary:
        reference, corpus = Path(temporary, "reference"), Path(temporary, "corpus")
        copy_corpus(corpus)
        command = [*TRAIN, *overrides, *(f"data.{s}_manifest={corpus}/{s}.jsonl" for s in SPLITS)]
        Launch(command, reference).wait(0)
        steps = [row["seconds"] for row in runs.events(reference, "step")]
        print(f"undisturbed: {len(steps)} steps in {sum(steps):.0f} s", flush=True)
        for store in options.stores:
            folder, faults = Path(temporary, store), 0
            if store == "file":
                tally = disturb(command, folder, stops, steps, partial(hide_folder, corpus), True)
                if options.picture:
                    draw(reference, folder, tally, stops, options.picture)
            else:
                with faulty_bucket(store, corpus) as (proxy, more):
                    outage = partial(hide_shards, proxy)
                    tally = disturb([*command, *more], folder, stops, steps, outage, False)
                    folder = proxy.copy_folder(folder.with_suffix(".copy"))
                    faults = sum(fault.hits for fault in proxy.faults)
            runs.assert_same_run(folder, reference)
            tally.events.update({"stops in all": stops, "failed requests": faults})
            report(store, tally, steps)


if __name__ == "__main__":
    main()
