"""Messages for people, on stderr: styled on a terminal, plain lines anywhere else."""

import logging
import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

from rich.console import Console

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """Escape control characters, so that users' text cannot control the terminal."""
    return _CONTROL_CHARACTERS.sub(lambda match: repr(match[0])[1:-1], text)


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        message = printable(record.getMessage())
        if record.levelno >= logging.ERROR:
            console.print(f"Error: {message}", style="red")
        elif record.levelno >= logging.WARNING:
            console.print(f"Warning: {message}", style="yellow")
        else:
            console.print(message)


def configure_logging(name: str = "deepspeech_app", level: int = logging.INFO) -> None:
    logger = logging.getLogger(name)
    logger.handlers, logger.propagate = [_Handler()], False
    logger.setLevel(level)


def main_rank_level() -> int:
    """Only rank 0 logs progress. The other ranks log warnings and errors."""
    return logging.INFO if os.environ.get("RANK", "0") == "0" else logging.WARNING


def format_duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}:{minutes:02d}:{seconds:02d}" if hours else f"{minutes}:{seconds:02d}"


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[float], None]]:
    """Yield a function that takes the share done. With no terminal, it logs a line every 30 s."""
    from rich.progress import Progress  # only commands that work for long need it

    log, start = logging.getLogger(__name__), time.monotonic()
    is_shown, logged = console.is_terminal and log.isEnabledFor(logging.INFO), start
    bar = Progress(console=console, transient=True, redirect_stdout=sys.stdout.isatty())
    task = bar.add_task(title, total=1)

    def show(share: float) -> None:
        nonlocal logged
        bar.update(task, completed=share)
        if not is_shown and (now := time.monotonic()) - logged > 30:
            logged, left = now, format_duration((now - start) * (1 - share) / share)
            log.info("%s: %.0f%%, %s left", title, 100 * share, left)

    log.info("%s.", title)
    with bar if is_shown else nullcontext():
        yield show
