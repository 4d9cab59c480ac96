"""Messages for people, on stderr: styled on a terminal, plain lines anywhere else."""

import html
import logging
import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import cache
from typing import TYPE_CHECKING

from rich.console import Console

if TYPE_CHECKING:
    from rich.progress import Progress

log = logging.getLogger(__name__)

_LOG_LINE_SECONDS = 30  # between progress lines, where there is no bar
_REDRAW_SECONDS = 0.25

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def _in_notebook() -> bool:
    shell = sys.modules["IPython"].get_ipython() if "IPython.display" in sys.modules else None
    return hasattr(shell, "kernel")


# A notebook would show stderr as if it were all errors.
console = Console(
    stderr=not _in_notebook(),
    force_jupyter=False,
    markup=False,
    highlight=False,
    emoji=False,
    soft_wrap=True,
)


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
    """Send a logger's messages to the console, and nowhere else."""
    logger = logging.getLogger(name)
    logger.handlers = [_Handler()]
    logger.propagate = False
    logger.setLevel(level)


def main_rank_level() -> int:
    """This rank's level of logging. Only rank 0 logs progress; all log warnings and errors."""
    return logging.INFO if os.environ.get("RANK", "0") == "0" else logging.WARNING


def format_duration(seconds: float) -> str:
    """A duration as 4:05, or as 3:04:05."""
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}:{minutes:02d}:{seconds:02d}" if hours else f"{minutes}:{seconds:02d}"


class ProgressBar:
    """A bar on a terminal or in a notebook, and anywhere else a line in the log every 30 s.

    Such a line starts with `title`, since it may stand far below the message that began the work.
    """

    def __init__(self, title: str = "") -> None:
        self._prefix = f"{title}: " if title else ""
        self._first: tuple[float, float] | None = None  # the time and the share of the first call
        self._share = 0.0
        self._logged_at = time.monotonic()
        self._drawn_at = 0.0
        self._cell = None  # an output of the notebook's cell that can be redrawn without widgets
        self._row = None  # of the terminal's display
        if not log.isEnabledFor(logging.INFO):
            return
        if _in_notebook():  # asked first, because a kernel also claims to be a terminal
            display = sys.modules["IPython.display"].display
            self._cell = display({"text/plain": ""}, raw=True, display_id=True)
        elif console.is_terminal:
            self._row = _display().add_task("", total=1)
            _display().start()

    def show(self, share: float, *details: str) -> None:
        """Report the share of the work that is done. It may be called as often as one likes."""
        now = time.monotonic()
        self._first = self._first or (now, share)
        self._share = share
        text = "  ".join([*details, *self.time_left()])
        if self._cell is None and self._row is None:
            if now - self._logged_at > _LOG_LINE_SECONDS:
                self._logged_at = now
                log.info("%s", f"{self._prefix}{share:.0%}  {text}".rstrip())
        elif now - self._drawn_at > _REDRAW_SECONDS:
            self._drawn_at = now
            self._draw(share, text)

    def time_left(self) -> list[str]:
        """The estimate, as in ["4:05 left"], or nothing until the pace is known."""
        if not self._first:
            return []
        start, before = self._first
        if not before < self._share < 1:
            return []
        pace = (time.monotonic() - start) / (self._share - before)
        return [f"{format_duration(pace * (1 - self._share))} left"]

    def postpone_line(self) -> None:
        """Count the 30 s from now, because the caller has just logged its progress itself."""
        self._logged_at = time.monotonic()

    def close(self) -> None:
        """Remove the bar."""
        if self._cell:
            self._cell.update({"text/plain": ""}, raw=True)
        if self._row is not None:
            if _display().task_ids == [self._row]:
                _display().stop()
            _display().remove_task(self._row)
            _display().refresh()

    def _draw(self, share: float, text: str) -> None:
        if self._cell:
            text = f"{share:.0%} {text}"
            page = f'<progress value="{share:.4f}"></progress> {html.escape(text)}'
            self._cell.update({"text/html": page, "text/plain": text}, raw=True)
        if self._row is not None:
            _display().update(self._row, completed=share, description=text, refresh=True)


@cache
def _display() -> "Progress":
    """The terminal's one live display, with a row for each open bar."""
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn  # slow to import

    return Progress(
        BarColumn(16),
        TaskProgressColumn(),
        TextColumn("{task.description}", markup=False),
        console=console,
        transient=True,
        auto_refresh=False,
        redirect_stdout=sys.stdout.isatty(),
    )


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[float], None]]:
    """Log `title`, and yield a function that shows the share done in a bar below it."""
    log.info("%s.", title)
    with closing(ProgressBar(title)) as bar:
        yield bar.show
