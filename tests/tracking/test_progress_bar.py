import io
import logging
from types import SimpleNamespace

import pytest
from rich.console import Console

from deepspeech_app import terminal


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=100.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(terminal, "time", clock)
    return clock


@pytest.fixture
def screen(monkeypatch):
    """Gives a function that sends the messages to a terminal or a file, and returns its text."""
    log = logging.Logger("bars", logging.INFO)
    log.addHandler(terminal._Handler())
    monkeypatch.setattr(terminal, "log", log)

    def open_screen(is_terminal):
        console = Console(file=io.StringIO(), force_terminal=is_terminal, _environ={})
        monkeypatch.setattr(terminal, "console", console)
        return console.file

    terminal._display.cache_clear()
    yield open_screen
    terminal._display.cache_clear()


def work(clock, title):
    """It takes 20 s for each tenth, and stops at half."""
    with terminal.progress_bar(title) as show:
        for tenths in range(1, 6):
            clock.now += 20
            show(tenths / 10)


def test_a_log_gets_the_title_and_then_a_line_every_half_minute(clock, screen):
    shown = screen(is_terminal=False)
    work(clock, "Packing")
    lines = ["Packing.", "Packing: 20%  2:40 left", "Packing: 40%  2:00 left"]
    assert shown.getvalue().splitlines() == lines


def test_a_terminal_gets_the_title_once_and_then_a_bar(clock, screen):
    shown = screen(is_terminal=True)
    work(clock, "Packing")
    assert shown.getvalue().count("Packing") == 1
    assert "1:40 left" in shown.getvalue()


def test_a_bar_goes_on_after_another_has_come_and_gone(clock, screen):
    shown = screen(is_terminal=True)
    outer = terminal.ProgressBar()
    work(clock, "Tuning")
    outer.show(0.5, "training")
    assert "training" in shown.getvalue()
    outer.close()
    assert not terminal._display().live.is_started
