"""Messages for people, on stderr: styled on a terminal, plain lines anywhere else."""

import html
import logging
import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Any

from rich.console import Console

if TYPE_CHECKING:
    from rich.progress import Progress

LOG_LINE_SECONDS = 30  # between progress lines, where there is no bar
_REDRAW_SECONDS = 0.25

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def _in_notebook() -> bool:
    shell = sys.modules["IPython"].get_ipython() if "IPython.display" in sys.modules else None
    return hasattr(shell, "kernel")


def _is_terminal() -> bool:
    return console.is_terminal and not _in_notebook()  # a kernel sets FORCE_COLOR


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


class Bar:
    """A progress bar on a terminal or in a notebook. Anywhere else, it draws nothing."""

    def __init__(self) -> None:
        is_wanted = logging.getLogger(__name__).isEnabledFor(logging.INFO)
        self._cell = _notebook_output() if is_wanted else None
        self._progress = _terminal_bar() if is_wanted and _is_terminal() else None
        self.is_shown, self._drawn_at = bool(self._cell or self._progress), 0.0

    @property
    def is_due(self) -> bool:
        return self.is_shown and time.monotonic() - self._drawn_at > _REDRAW_SECONDS

    def draw(self, share: float, text: str) -> None:
        self._drawn_at = time.monotonic()
        if self._progress:
            task = self._progress.task_ids[0]
            self._progress.update(task, completed=share, description=text, refresh=True)
        if self._cell:
            text = f"{share:.0%} {text}"
            page = f'<progress value="{share:.4f}"></progress> {html.escape(text)}'
            self._cell.update({"text/html": page, "text/plain": text}, raw=True)

    def close(self) -> None:
        if self._progress:
            self._progress.stop()
        if self._cell:
            self._cell.update({"text/plain": ""}, raw=True)


def _terminal_bar() -> "Progress":
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn  # slow to import

    columns = BarColumn(16), TaskProgressColumn(), TextColumn("{task.description}", markup=False)
    options = {"transient": True, "auto_refresh": False, "redirect_stdout": sys.stdout.isatty()}
    progress = Progress(*columns, console=console, **options)  # type: ignore[arg-type]
    progress.add_task("", total=1)
    progress.start()
    return progress


def _notebook_output() -> Any:
    """An output of the running cell that can be redrawn. It needs no widgets."""
    if not _in_notebook():
        return None
    return sys.modules["IPython.display"].display({"text/plain": ""}, raw=True, display_id=True)


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[float], None]]:
    """Yield a function that takes the share done. Where no bar shows, it logs a line every 30 s."""
    log = logging.getLogger(__name__)
    log.info("%s.", title)
    start = logged = time.monotonic()

    def show(share: float) -> None:
        nonlocal logged
        now = time.monotonic()
        left = f"{format_duration((now - start) * (1 - share) / (share or 1))} left"
        if bar.is_due:
            bar.draw(share, f"{title}, {left}")
        elif not bar.is_shown and now - logged > LOG_LINE_SECONDS:
            logged = now
            log.info("%s: %.0f%%, %s", title, 100 * share, left)

    with closing(Bar()) as bar:
        yield show
