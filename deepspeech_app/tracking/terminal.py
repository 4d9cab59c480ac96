"""Messages for people, on stderr: styled on a terminal, plain lines anywhere else."""

import logging
import os
import re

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
