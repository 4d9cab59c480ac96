"""Train on AN4 through random SIGKILLs and SIGTERMs, and compare with an undisturbed run.

Usage: python -m benchmarks.chaos [--kills 50] [--stores file gcs] [OVERRIDE ...]
Needs `prepare corpus=an4 target=data/an4`, and the packages that `make test` installs.
"""

import argparse
import json
import os
import random
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

from matplotlib import pyplot

from tests.support import gcs, runs
from tests.support.loopback import stay_on_loopback, wait_until

TRAIN = [
    *(sys.executable, "train.py", "+experiment=an4", "training.epochs=5", "training.threads=1"),
    *("visualization.log_every=1", "checkpointing.checkpoint_seconds=0.5"),
]
SHARE_IN_START_UP = 0.15


@dataclass
class Tally:
    to_first_step: list[float] = field(default_factory=list)
    resumed_at: list[int] = field(default_factory=list)
    to_exit: list[float] = field(default_factory=list)
    lost_steps: dict[str, list[int]] = field(default_factory=lambda: {"SIGKILL": [], "SIGTERM": []})


class Launch:
    def __init__(self, command: list[str], folder: Path) -> None:
        self.folder, self.log = folder, folder.with_suffix(".log")
        self.started = time.monotonic()
        with self.log.open("w") as log:
            arguments = [*command, f"checkpointing.save_folder={folder}"]
            self.process = subprocess.Popen(arguments, stderr=log)

    def last_step(self) -> int:
        path = self.folder / "metrics.jsonl"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return int(json.loads(lines[-1])["step"]) if lines else 0

    def wait_for_first_step(self) -> int:
        """Returns the step that it resumed from."""
        wait_until(lambda: self._has_ended() or self.last_step())
        resumed = re.search(r"Resuming +step (\d+)", self.log.read_text())
        start = int(resumed[1]) if resumed else 0
        wait_until(lambda: self._has_ended() or self.last_step() > start)
        return start

    def _has_ended(self) -> bool:
        assert self.process.poll() in (None, 0), self.log.read_text()
        return self.process.poll() == 0


def disturb(command: list[str], folder: Path, kills: int, steps: list[float], local: bool) -> Tally:
    """`steps` are the undisturbed run's step times. The kills are spread over what remains."""
    rng, tally = random.Random(0), Tally()
    unsettled: tuple[str, int] | None = None  # the last signal, and the step it had reached
    for left in range(kills, -1, -1):
        if local:
            (folder / "metrics.jsonl").unlink(missing_ok=True)  # so that new steps stand out
        else:
            shutil.rmtree(folder, ignore_errors=True)  # a new machine
        launch, number = Launch(command, folder), rng.choice([signal.SIGKILL, signal.SIGTERM])
        in_start_up = left and rng.random() < SHARE_IN_START_UP
        if in_start_up:
            time.sleep(rng.uniform(0.2, min(tally.to_first_step, default=2)))
        else:
            start = launch.wait_for_first_step()
            tally.to_first_step.append(time.monotonic() - launch.started)
            tally.resumed_at.append(start)
            if unsettled:
                tally.lost_steps[unsettled[0]].append(unsettled[1] - start)
            if not left:
                break
            time.sleep(rng.uniform(0, 1.6) * sum(steps[start:]) / (left + 3))
        sent = time.monotonic()
        launch.process.send_signal(number)
        assert launch.process.wait() in (-9, 143), launch.log.read_text()
        if not in_start_up:
            unsettled = number.name, launch.last_step()
            if number is signal.SIGTERM:
                tally.to_exit.append(time.monotonic() - sent)
    assert launch.process.wait() == 0, launch.log.read_text()
    return tally


@contextmanager
def faulty_bucket() -> Iterator[gcs.Proxy]:
    """About one request in twenty fails, in any of the ways that the proxy knows."""
    with gcs.emulator() as port, gcs.Proxy(port) as proxy:
        os.environ["STORAGE_EMULATOR_HOST"] = proxy.url
        rng = random.Random(1)
        for _ in range(1000):
            kind = rng.choice([429, 503, "reset", "stall", "lose_reply", "cut", "corrupt"])
            on = {"cut": "download", "corrupt": "download"}.get(str(kind), "")
            proxy.add(kind, on, skip=rng.randrange(20_000 if not on else 4000))
        yield proxy


def seconds_to_run(code: str) -> float:
    times = []
    for _ in range(3):
        start = time.monotonic()
        subprocess.run([sys.executable, "-c", f"{code}; import os; os._exit(0)"], check=True)
        times.append(time.monotonic() - start)
    return median(times)


def report(store: str, tally: Tally, steps: list[float]) -> None:
    print(f"{store}: bit-identical to the undisturbed run")
    for name, lost in tally.lost_steps.items():
        seconds = sum(lost) * median(steps)
        print(f"  {len(lost)} {name}s in training lost {sum(lost)} steps ({seconds:.1f} s) in all")
    print(f"  restart to first step: median {median(tally.to_first_step):.1f} s")
    print(
        f"  SIGTERM to exit: median {median(tally.to_exit):.1f} s, most {max(tally.to_exit):.1f} s"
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
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--stores", nargs="+", choices=["file", "gcs"], default=["file", "gcs"])
    parser.add_argument("--picture", help="draw the run on disk here")
    options, overrides = parser.parse_known_args()
    stay_on_loopback()
    command = TRAIN + overrides
    print(f"import torch: {seconds_to_run('import torch'):.1f} s")
    with_optimizer = seconds_to_run("import torch; torch.optim.AdamW([torch.zeros(1)])")
    print(f"import torch and make an optimizer: {with_optimizer:.1f} s")
    with tempfile.TemporaryDirectory() as temporary:
        reference, folder = Path(temporary, "reference"), Path(temporary, "disturbed")
        assert Launch(command, reference).process.wait() == 0
        steps = [row["seconds"] for row in runs.events(reference, "step")]
        print(f"undisturbed: {len(steps)} steps in {sum(steps):.0f} s", flush=True)
        if "file" in options.stores:
            tally = disturb(command, folder, options.kills, steps, local=True)
            runs.assert_same_run(folder, reference)
            report("file", tally, steps)
            if options.picture:
                draw(reference, folder, tally, options.kills, options.picture)
        if "gcs" in options.stores:
            command += ["checkpointing=gcs", f"checkpointing.gcs_bucket={gcs.BUCKET}"]
            command += [
                "checkpointing.gcs_save_folder=chaos",
                "checkpointing.gcs_timeout_seconds=1",
            ]
            with faulty_bucket() as proxy:
                tally = disturb(command, folder, options.kills, steps, local=False)
                runs.assert_same_run(proxy.copy_folder("chaos", Path(temporary, "copy")), reference)
                report("gcs", tally, steps)
                print(f"  faults injected: {sum(fault.hits for fault in proxy.faults)}")


if __name__ == "__main__":
    main()
