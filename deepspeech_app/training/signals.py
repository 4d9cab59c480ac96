"""Signals that ask a run to stop. This module imports no torch, so it can listen from the start.

While there is progress to save, or there are other ranks to agree with, a signal is only recorded.
At any other time the process exits at once, which is safe because every write is atomic.
"""

import multiprocessing
import os
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from types import FrameType

_NAMES = ("SIGTERM", "SIGINT", "SIGUSR1")  # Windows has only the first two
SIGNALS = tuple(getattr(signal, name) for name in _NAMES if hasattr(signal, name))
_REQUEUE = getattr(signal, "SIGUSR2", 0)  # submitit's warning
_REQUEUE_WAIT_SECONDS = 10
_FAREWELL = "Stopping after this step. Press Ctrl-C again to stop without saving."


class Preempted(BaseException):
    """All ranks have agreed to stop. Not an Exception, so that a sweep ends with it."""

    def __init__(self, number: int) -> None:
        super().__init__(number)
        self.number = number


class JobPreemptedError(Exception):
    """How a launcher's worker reports Preempted. Any other exit would kill the other jobs."""


@dataclass
class _Listener:
    received: int = 0
    received_at: float = 0.0
    deferring: bool = False
    farewell: str = _FAREWELL  # the answer to a first Ctrl-C
    watching: bool = False
    only_recording: bool = False
    is_worker: bool = False  # a process that a sweep's launcher started
    requeue: Callable[[int, None], object] | None = None  # submitit's handler
    requeue_asked: bool = False


_listener = _Listener()


def received() -> int:
    """The number of the first signal that this process got, or 0."""
    return _listener.received


def seconds_since_received() -> float:
    """The time since the first signal, or 0."""
    return time.monotonic() - _listener.received_at if _listener.received else 0.0


def listen() -> None:
    """Take over the signals for the rest of the process. Only its main thread can."""
    if threading.current_thread() is not threading.main_thread():
        return
    for number in SIGNALS:
        signal.signal(number, _record)
    if not _listener.watching:
        _listener.watching = True
        reader, writer = socket.socketpair()  # Windows takes no pipe
        writer.setblocking(False)
        signal.set_wakeup_fd(writer.detach())
        threading.Thread(target=_watch, args=[reader], name="signals", daemon=True).start()


def listen_as_worker() -> None:
    """Take over the signals of a process that joblib or submitit started."""
    if _listener.is_worker:
        return
    _listener.is_worker = True
    listen()
    if _REQUEUE and callable(handler := signal.getsignal(_REQUEUE)):
        _listener.requeue = handler
        signal.signal(_REQUEUE, _record)
    if multiprocessing.parent_process():
        threading.Thread(target=_exit_with_parent, args=[os.getppid()], daemon=True).start()


def requeue_if_asked() -> None:
    """Let submitit requeue the job, now that it is saved. Slurm may send SIGTERM first."""
    give_up = time.monotonic() + _REQUEUE_WAIT_SECONDS
    while _listener.requeue and not _listener.requeue_asked and time.monotonic() < give_up:
        time.sleep(0.1)
    if _listener.requeue and _listener.requeue_asked:
        _listener.requeue(_REQUEUE, None)


def _exit_with_parent(parent: int) -> None:
    """An orphan would keep its run's lock, and block the repeated sweep."""
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)


@contextmanager
def deferred(farewell: str = _FAREWELL) -> Iterator[None]:
    """Signals do not exit the process inside this block. The caller polls `received()`."""
    _listener.farewell = farewell
    _listener.deferring = True
    try:
        with nullcontext() if _listener.watching else _borrowed():
            yield
    finally:
        _listener.deferring = False


@contextmanager
def _borrowed() -> Iterator[None]:
    """For a program that called us, and gets its own handlers back. Nothing exits the process."""

    def record_or_interrupt(number: int, frame: FrameType | None) -> None:
        if number == signal.SIGINT and _listener.received:
            raise KeyboardInterrupt
        _record(number, frame)

    can_listen = threading.current_thread() is threading.main_thread()
    numbers = SIGNALS if can_listen else ()
    theirs = {number: signal.signal(number, record_or_interrupt) for number in numbers}
    try:
        yield
    finally:
        for number, handler in theirs.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
        _listener.received = 0


def only_record() -> None:
    """From now on no signal exits the process or prints: for a server, which has its own rules."""
    _listener.only_recording = True


def _record(number: int, frame: FrameType | None) -> None:
    if not _listener.received:
        _listener.received_at = time.monotonic()
        _listener.received = number
    if number == _REQUEUE:
        _listener.requeue_asked = True


def _watch(reader: socket.socket) -> None:
    """Runs in a thread, because handlers cannot run while the main thread waits for a hung peer."""
    interrupts = 0
    while True:
        number = reader.recv(1)[0]
        if number not in SIGNALS:
            continue
        _record(number, None)
        if _listener.only_recording:
            continue
        if number == signal.SIGINT:
            interrupts += 1
        has_peers = _has_peers()
        _stop_children()
        if interrupts > 1 or not (_listener.deferring or has_peers):
            cursor = "\x1b[?25h" if os.isatty(2) else ""  # the progress bar hides it
            _write_stderr(f"{cursor}\nStopped at once by {signal.Signals(number).name}.\n")
            os._exit(128 + number)
        if number == signal.SIGINT:
            _write_stderr(f"\n{_listener.farewell}\n")


def _has_peers() -> bool:
    if int(os.environ.get("WORLD_SIZE", "1")) > 1 or _listener.is_worker:
        return True
    children = multiprocessing.active_children()
    return any(child.name.startswith("Loky") for child in children)  # joblib's workers


def _stop_children() -> None:
    for child in multiprocessing.active_children():
        if child.pid:
            with suppress(ProcessLookupError):
                os.kill(child.pid, signal.SIGTERM)


def _write_stderr(message: str) -> None:
    with suppress(OSError):  # stderr may be closed, and stopping matters more
        os.write(2, message.encode())
