"""Signals that ask a run to stop. This imports no torch, so it can listen from the first moment.

A signal is only noted while there is progress to save, or other ranks to agree with.
At any other time the process exits at once, which is safe because every write is atomic.
"""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import FrameType

SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1)


class Preempted(BaseException):
    """All ranks have agreed to stop. Not an Exception, so that a sweep ends with it."""

    def __init__(self, number: int) -> None:
        super().__init__(number)
        self.number = number


@dataclass
class _Listener:
    received: int = 0
    deferring: bool = False
    watching: bool = False


_listener = _Listener()


def received() -> int:
    """The number of the first signal that this process got, or 0."""
    return _listener.received


def listen() -> None:
    if threading.current_thread() is not threading.main_thread():
        return
    for number in SIGNALS:
        signal.signal(number, _note)
    if not _listener.watching:
        _listener.watching = True
        reader, writer = os.pipe()
        os.set_blocking(writer, False)
        signal.set_wakeup_fd(writer)
        threading.Thread(target=_watch, args=[reader], name="signals", daemon=True).start()


@contextmanager
def deferred() -> Iterator[None]:
    """Inside, the caller polls `received()` and stops by itself."""
    _listener.deferring = True
    try:
        yield
    finally:
        _listener.deferring = False


def _note(number: int, frame: FrameType | None) -> None:
    _listener.received = _listener.received or number


def _watch(reader: int) -> None:
    """A thread, since handlers cannot run while the main thread waits for a hung peer."""
    interrupts = 0
    while True:
        number = os.read(reader, 1)[0]
        if number not in SIGNALS:
            continue
        _note(number, None)
        interrupts += number == signal.SIGINT
        has_peers = int(os.environ.get("WORLD_SIZE", "1")) > 1
        if interrupts > 1 or not (_listener.deferring or has_peers):
            cursor = "\x1b[?25h" if os.isatty(2) else ""  # the progress bar hides it
            _say(f"{cursor}\nStopped at once by {signal.Signals(number).name}.\n")
            os._exit(128 + number)
        if number == signal.SIGINT:
            _say("\nStopping after this step. Press Ctrl-C again to stop without saving.\n")


def _say(message: str) -> None:
    try:
        os.write(2, message.encode())
    except OSError:
        return  # whoever read our output has gone; stopping matters more
