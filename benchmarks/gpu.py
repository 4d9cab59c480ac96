"""Check a GPU: that a stopped run ends with the same bits, and how fast it is beside stock torch.

Usage: python -m benchmarks.gpu [--output gpu-report.txt] [--minutes 8] [--device cuda] [--small]

It downloads nothing: the speech is synthetic, and the encoders have random weights. They are left
out if transformers is not installed. Each trial has a process of its own, so the rest go on after a
failure. The report names no file or person, and is fit to send to us.
"""

import argparse
import importlib.util
import multiprocessing
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path

from benchmarks import gpu_trials
from benchmarks.gpu_trials import Line, Setup
from deepspeech_app.diagnosis.checks import describe_machine

Trial = Callable[..., Iterator[Line]]

_START_AND_END_SECONDS = 30
_TRIAL_SHARE = 0.4  # of all the time; a trial that hangs must leave some for the others


@dataclass
class Report:
    """Lines that go to the screen and to a file as they come, so that a crash loses none."""

    path: Path
    scratch: str
    failures: list[str] = field(default_factory=list)

    def add(self, line: Line) -> None:
        text = f"{line.name:<28}{'FAILED: ' if line.has_failed else ''}{line.text}"
        for folder in (self.scratch, Path(__file__).parents[1], sys.prefix, Path.home()):
            text = text.replace(f"{folder}/", "")
        print(text, flush=True)
        with self.path.open("a", encoding="utf-8") as file:
            print(text, file=file)
        if line.has_failed:
            self.failures.append(line.name)


def lines_of(name: str, trial: Trial, arguments: tuple, seconds: float) -> Iterator[Line]:
    """Run a trial in a new process, for at most so long."""
    if seconds <= 0:
        yield Line(name, "there was no time left for it. Give more --minutes.", True)
        return
    end = time.monotonic() + seconds
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe(duplex=False)
    process = context.Process(target=_work, args=(name, trial, arguments, theirs))
    process.start()
    theirs.close()
    try:
        while ours.poll(max(0, end - time.monotonic())):
            if (line := ours.recv()) is None:
                return
            yield line
        yield Line(name, f"it was ended after {seconds:.0f} s", True)
    except EOFError:
        process.join()
        yield Line(name, f"its process ended with code {process.exitcode}", True)
    finally:
        process.kill()
        process.join()


def _work(name: str, trial: Trial, arguments: tuple, replies: Connection) -> None:
    try:
        for line in trial(*arguments):
            replies.send(line)
    except Exception:
        replies.send(Line(name, traceback.format_exc(limit=-6), True))
    replies.send(None)


def plan(setup: Setup, has_encoders: bool) -> list[tuple[str, Trial, tuple]]:
    """The trials, most important first."""
    resumed = ["default", "classic"]
    timed = ["classic", "default"]
    if has_encoders:
        resumed += ["trained", "frozen"]
        timed += ["trained"]
    return [
        ("Runs", gpu_trials.run_and_stop, (setup, resumed)),
        ("Resumed runs", gpu_trials.resume, (setup, resumed)),
        *((f"Speed, {name}", gpu_trials.time_model, (setup, name)) for name in timed),
    ]


def run_trials(setup: Setup, report: Report, seconds: float) -> None:
    end = time.monotonic() + seconds
    has_encoders = importlib.util.find_spec("transformers") is not None
    for line in lines_of("Device", gpu_trials.prepare, (setup, has_encoders), seconds):
        report.add(line)
    if report.failures:
        return
    for name, trial, arguments in plan(setup, has_encoders):
        allowed = min(end - time.monotonic(), _TRIAL_SHARE * seconds)
        for line in lines_of(name, trial, arguments, allowed):
            report.add(line)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("gpu-report.txt"))
    parser.add_argument("--minutes", type=float, default=8, help="It ends within this time.")
    parser.add_argument("--device", choices=["cuda", "mps", "cpu"], default="cuda")
    parser.add_argument("--small", action="store_true", help="Tiny models and clips, for a CPU.")
    parser.add_argument("--precisions", nargs="+", default=["fp32", "fp16", "bf16"])
    options = parser.parse_args()
    started = time.monotonic()
    with tempfile.TemporaryDirectory() as scratch:
        report = Report(options.output, scratch)
        report.add(Line("benchmarks.gpu", time.strftime("%Y-%m-%d %H:%M")))
        for name, text in describe_machine().items():
            report.add(Line(name, text))
        setup = Setup(Path(scratch), options.device, options.precisions, options.small)
        run_trials(setup, report, 60 * options.minutes - _START_AND_END_SECONDS)
    verdict = f"these failed: {'; '.join(report.failures)}" if report.failures else "nothing failed"
    report.add(Line("Verdict", f"{verdict}, in {time.monotonic() - started:.0f} s"))
    print(f"This was added to {options.output}.")
    sys.exit(1 if report.failures else 0)


if __name__ == "__main__":
    main()
