"""Hooks that make a process meet a fault at an exact point. Wrap them in `partial`."""

import importlib
import itertools
import json
import logging
import os
import resource
import signal
import threading
import time
from functools import partial

STEP = "deepspeech_app.training.loop:train_step"
VALIDATION_BATCH = "deepspeech_app.training.validation:_score_batch"
ENCODE = "deepspeech_app.models.pretrained.cached_encoder:CachedEncoder.encode"
START_UP = "deepspeech_app.launch.train:settle_config"
MID_WRITE = "deepspeech_app.checkpoint.format:_checksum"
BEFORE_BEST_MODEL = "deepspeech_app.checkpoint.run_folder:RunFolder.put_model"
BEFORE_RESULT = "deepspeech_app.checkpoint.run_folder:RunFolder.put_result"


def before(point, action):
    """Call `action(number of the call, *its arguments)` before each call of `point`."""
    module, _, path = point.partition(":")
    *parents, name = path.split(".")
    owner = importlib.import_module(module)
    for parent in parents:
        owner = getattr(owner, parent)
    original, calls = getattr(owner, name), itertools.count(1)

    def wrapped(*arguments, **options):
        action(next(calls), *arguments)
        return original(*arguments, **options)

    setattr(owner, name, wrapped)


def signal_at(point, call, number=signal.SIGKILL):
    before(point, lambda count, *_: count == call and os.kill(os.getpid(), number))


def stop_at(point, call):
    return partial(signal_at, point, call, signal.SIGTERM)


def slow_steps(seconds):
    before(STEP, lambda *_: time.sleep(seconds))


def slow_network():
    """Each batch takes a while, and adds its seconds of audio to the file `batches`."""

    def note(count, recogniser, signals):
        with open("batches", "a") as file:
            print(sum(map(len, signals)) / recogniser.sample_rate, file=file)
        time.sleep(0.15)

    before("deepspeech_app.inference.recogniser:Recogniser.run", note)


def hang_at(point, call, marker):
    before(point, lambda count, *_: count == call and (marker.touch(), time.sleep(600)))


def wait_for_file_at(point, call, path):
    """Creates `path`.reached, and goes on once `path` exists."""

    def wait(count, *_):
        if count == call:
            path.with_suffix(".reached").touch()
            while not path.exists():
                time.sleep(0.01)

    before(point, wait)


def remove_at(call, *paths):
    before(STEP, lambda count, *_: count == call and [path.unlink() for path in paths])


def hide(path, seconds):
    """As if its disk were gone for that long."""
    hidden = path.rename(path.with_suffix(".hidden"))
    threading.Timer(seconds, hidden.rename, [path]).start()


def hide_at(point, call, path, seconds):
    before(point, lambda count, *_: count == call and hide(path, seconds))


def hide_until_missed_at(point, call, path):
    """A fixed time could end during a slow step, before the loop reaches the prefetched fault."""
    hidden = path.with_suffix(".hidden")

    def restore_soon(record):
        if "Waiting up to" in record.getMessage():
            threading.Timer(0.3, hidden.rename, [path]).start()
        return True

    logging.getLogger("deepspeech_app.training.outages").addFilter(restore_soon)
    before(point, lambda count, *_: count == call and path.rename(hidden))


def set_attribute(point, value):
    module, _, name = point.partition(":")
    assert hasattr(importlib.import_module(module), name)
    setattr(importlib.import_module(module), name, value)


def cut_at(call, path):
    before(STEP, lambda count, *_: count == call and os.truncate(path, 3000))


def nan_at(*steps):
    def spoil(_, run, step):
        if step.position.step + 1 in steps:
            next(iter(step.batches.values())).signals[0, 100] = float("nan")

    before(STEP, spoil)


def log_utterances(path):
    """Append a line for each step: [step, epoch, world size, pid, the utterances of this rank]."""

    def log(_, run, step):
        indices = [index for batch in step.batches.values() for index in batch.indices]
        entry = [step.position.step, step.position.epoch, run.ranks.size, os.getpid(), indices]
        with open(path, "a") as file:
            file.write(json.dumps(entry) + "\n")

    before(STEP, log)


def fill_disk_at(call):
    """From this step on, the kernel refuses to let any file grow past 20 kB."""
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    limit = (20_000, resource.RLIM_INFINITY)
    before(
        STEP, lambda count, *_: count == call and resource.setrlimit(resource.RLIMIT_FSIZE, limit)
    )


def run_out_of_memory():
    import torch

    before("deepspeech_app.training.step:forward", lambda *_: torch.empty(2**60, dtype=torch.int8))


def log_validated(path):
    def log(_, run, model, name, batch):
        with open(path, "a") as file:
            file.write(json.dumps(batch.indices) + "\n")

    before(VALIDATION_BATCH, log)


def plot_at_every_validation():
    importlib.import_module("deepspeech_app.tracking.plots")._REDRAW_SECONDS = 0
