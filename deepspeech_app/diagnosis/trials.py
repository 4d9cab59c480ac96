"""Short runs, each in a new process: its memory is its own, and a crash is a finding."""

import logging
import multiprocessing
import signal
import sys
from dataclasses import dataclass, field, replace
from multiprocessing.connection import Connection
from pathlib import Path

import torch

from deepspeech_app.callback import Callback
from deepspeech_app.config.checkpointing import FileCheckpointingConfig
from deepspeech_app.config.model import PretrainedConfig
from deepspeech_app.config.request import Request
from deepspeech_app.config.train import ApexConfig, Precision, TrainConfig, VisualizationConfig
from deepspeech_app.errors import UserError
from deepspeech_app.launch.command_line import CommandLine
from deepspeech_app.launch.train import train
from deepspeech_app.training import signals
from deepspeech_app.training.reports import StepReport
from deepspeech_app.training.state import TrainingState

_MAX_STEPS = 12
_MIN_STEPS = 3
_ENOUGH_SECONDS = 4  # of steps


class TrialError(UserError):
    """A trial failed, crashed or took too long."""


class StartError(TrialError):
    """It failed before its first step, so no other precision would do better."""


@dataclass
class Measurement(Callback):
    """Records a run, and stops it with a real signal: at `last_step`, or once it has enough."""

    last_step: int | None = None
    steps: list[StepReport] = field(default_factory=list)
    model: str = ""
    peak_bytes: int = 0

    def on_start(self, state: TrainingState) -> None:
        """Note the model, which also shows that the run has started."""
        self.model = state.model.describe()

    def on_step(self, state: TrainingState, report: StepReport) -> None:
        """Record the step, and send the signal if it is time."""
        self.steps.append(report)
        self.peak_bytes = _peak_bytes(state.model.device)
        last = report.step + 1  # one more step follows the signal
        seconds = sum(each.seconds for each in self.steps[1:])
        has_enough = last >= _MAX_STEPS or (last >= _MIN_STEPS and seconds > _ENOUGH_SECONDS)
        should_stop = last >= self.last_step if self.last_step else has_enough
        if should_stop:
            signal.raise_signal(signal.SIGTERM)

    @property
    def speed(self) -> float:
        """Audio seconds a second, without the first step, which warms up."""
        timed = self.steps[1:]
        return sum(each.audio_seconds for each in timed) / sum(each.seconds for each in timed)


def _peak_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.max_memory_reserved(device)
    if sys.platform == "win32":
        return 0
    import resource

    unit = 1024 if sys.platform == "linux" else 1
    return unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def trial_config(
    config: TrainConfig, device: torch.device, precision: Precision, folder: Path
) -> TrainConfig:
    """The user's network and data, on a few clips. It writes only in and beside `folder`."""
    model = config.model
    cpu_clips = 48
    if isinstance(model, PretrainedConfig):
        model = replace(model, cache_dir=str(folder.parent / "cache"))
        cpu_clips = 8  # an encoder is slow there
    max_clips = cpu_clips if device.type == "cpu" else 512
    training = replace(
        config.training,
        precision=precision,
        epochs=2 * _MAX_STEPS,
        max_steps=2 * _MAX_STEPS,
        validate_each_epoch=False,
        validate_every=0,
        finetune=bool(config.checkpointing.continue_from),
    )
    return replace(
        config,
        model=model,
        training=training,
        data=replace(config.data, max_clips=max_clips, sortagrad=False),
        checkpointing=FileCheckpointingConfig(
            str(folder), checkpoint_seconds=0, continue_from=config.checkpointing.continue_from
        ),
        visualization=VisualizationConfig(),
        apex=ApexConfig(),
        callbacks={},
    )


def run_trial(config: TrainConfig, seconds: float, last_step: int | None = None) -> Measurement:
    """Train in a new process, for at most this many seconds. Raises TrialError."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe(duplex=False)
    process = context.Process(target=_work, args=(config, last_step, theirs))
    process.start()
    theirs.close()
    try:
        if not ours.poll(seconds):
            raise TrialError(f"it took over {seconds:.0f} s")
        found: Measurement | TrialError = ours.recv()
    except EOFError:
        process.join()
        raise TrialError(f"its process ended with code {process.exitcode}") from None
    finally:
        process.kill()
        process.join()
    if isinstance(found, TrialError):
        raise found
    return found


def _work(config: TrainConfig, last_step: int | None, replies: Connection) -> None:
    signals.listen()
    logging.getLogger("deepspeech_app").setLevel(logging.ERROR)
    measurement = Measurement(last_step)
    try:
        outcome = train(Request(config), CommandLine(), {"doctor": measurement})
        reason = outcome.result.get("reason")
        replies.send(TrialError(reason) if reason else measurement)
    except UserError as error:
        kind = TrialError if measurement.model else StartError
        replies.send(kind(str(error)))
    except Exception as error:  # a bug report needs it, and the other trials go on
        replies.send(TrialError(f"{type(error).__name__}: {error}"))
