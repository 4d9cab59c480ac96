"""Callbacks, as a user might write them."""

import os
import signal
import time
from pathlib import Path

import torch

from deepspeech_app import Callback


class Shrink(Callback):
    """Scales the output layer by an amount that depends on every loss so far."""

    def __init__(self, strength):
        self.strength, self.losses = strength, []

    def on_step(self, state, report):
        self.losses.append(report.loss)
        with torch.no_grad():
            state.model.output.weight *= 1 - self.strength / sum(self.losses)

    def state_dict(self):
        return {"losses": self.losses}

    def load_state_dict(self, state):
        self.losses = state["losses"]


class Say(Callback):
    def __init__(self, word):
        self.word = word

    def on_start(self, state):
        print("start", self.word)

    def on_validation(self, state, report):
        print("validation", self.word)

    def on_end(self, state):
        print("end", self.word)


class Hoard(Callback):
    def state_dict(self):
        return {"path": Path()}


class Pause(Callback):
    """After step 3, names its process in `paused/`, and waits while the file `hold` exists."""

    def on_step(self, state, report):
        if report.step == 3 and os.path.exists("hold"):
            Path("paused").mkdir(exist_ok=True)
            Path("paused", str(os.getpid())).touch()
            while os.path.exists("hold") and not _has_signal():
                time.sleep(0.02)


class Requeue(Callback):
    """Sends itself what Slurm sends before it requeues a job; once, after step 3."""

    def on_step(self, state, report):
        if report.step == 3:
            os.kill(os.getpid(), signal.SIGUSR2)


def _has_signal():
    from deepspeech_app.training import signals

    return signals.received()
