"""What to do next: a few suggestions from a finished run's curves and data, with their commands."""

import json
import os
from collections.abc import Iterator
from itertools import count

from deepspeech_app.checkpoint.run_folder import RunFolder
from deepspeech_app.config.model import PretrainedConfig
from deepspeech_app.config.train import Monitor, TrainConfig
from deepspeech_app.errors import SHOWN_WARNINGS
from deepspeech_app.launch.command_line import CommandLine, typed
from deepspeech_app.training.reports import Record
from deepspeech_app.training.run import Run

_SCRATCH_HOURS = 50  # with less speech than this, a pretrained encoder is far better
_PRETRAINED_HOURS = 1  # with less than this, no setting helps as much as more speech
_POOR_WER = 25
_MAX_DROPOUT = 0.5
_NEGLIGIBLE_LOSS = 0.1  # in nats for each clip
_STEEP_FALL = 1.0  # in points of error for each epoch
_NEW_RUN = tuple(f"checkpointing.{kind}save_folder" for kind in ("", "gcs_", "s3_", "oss_"))
_OF_A_RECIPE = ("model", "optim", "schedule", "experiment", "training.", "data.spect", "data.batch")

Advice = tuple[str, str]  # a sentence, and a command


def use_mended_rows(run: Run, folder: RunFolder, command: CommandLine) -> Advice:
    """The advice for skipped rows that are usable now, and its command."""
    places = run.data.mended
    shown = ", ".join(places[:SHOWN_WARNINGS])
    if len(places) > SHOWN_WARNINGS:
        shown += ", ..."
    name = folder.store.address
    if bucket := folder.config.bucket:
        name = name.removeprefix(f"{bucket.address}/")
    unused = next(f"{name}-{n}" for n in count(2) if not os.path.exists(f"{name}-{n}"))
    return (
        f"Rows that this run skipped are usable now ({len(places)}: {shown}). "
        "It keeps the rows that it began with, so train a new run to use them",
        command.train(f"{folder.key}={unused}", without=_NEW_RUN),
    )


def next_steps(run: Run, command: CommandLine) -> Iterator[Advice]:
    """Each suggestion, and the command that follows it."""
    results = run.state.results
    records = [json.loads(line) for line in results.history if '"validation"' in line]
    losses = [record["loss"] for record in records if record["loss"] is not None]
    if not results.final_model or len(losses) < 2:
        return
    wer = results.final_model.metrics.get("wer", 0)
    if wer > _POOR_WER and run.config.data.train_manifests:
        yield from _about_little_speech(run, command)

    lowest = min(losses)
    overfits = losses[-1] > 1.15 * lowest + _NEGLIGIBLE_LOSS
    model = run.config.model
    dropout = getattr(model, "dropout", _MAX_DROPOUT)
    has_dropout = not isinstance(model, PretrainedConfig) or model.has_hidden_layers
    if overfits and has_dropout and dropout < _MAX_DROPOUT:
        higher = min(_MAX_DROPOUT, round(dropout + 0.1, 2))
        yield (
            f"It overfits: the validation loss rose from {lowest:.1f} to {losses[-1]:.1f}. "
            "More speech helps most. Otherwise, raise the dropout",
            command.train(f"model.dropout={higher}", without=_NEW_RUN),
        )

    loss_agrees = not overfits and lowest < 0.99 * min(losses[: 2 * len(losses) // 3])
    gain = _late_gain(records, run.data.monitor, loss_agrees)
    if gain and not run.has_stopped_early:
        yield (
            f"It was still improving: {gain}. Train a new run for longer",
            command.train(*_twice_as_long(run), without=_NEW_RUN),
        )

    if run.data.monitor is Monitor.wer and 5 < wer < 95 and not results.language_model:
        yield (
            "A language model usually lowers the WER. Add one to this run",
            command.train("training.build_lm=true"),
        )


def _about_little_speech(run: Run, command: CommandLine) -> Iterator[Advice]:
    config = run.config
    hours = run.data.train.durations.sum() / 3600
    amount = f"{hours:.1f} h" if hours >= 1 else f"{60 * hours:.2g} min"
    is_pretrained = isinstance(config.model, PretrainedConfig)
    if not is_pretrained and hours < _SCRATCH_HOURS:
        added = "+experiment=few_hours", *_manifests(config)
        yield (
            f"{amount} is too little speech to train from scratch. Use a pretrained encoder",
            command.train(*added, without=_OF_A_RECIPE + _NEW_RUN),
        )
    if is_pretrained and hours < _PRETRAINED_HOURS:
        manifests = typed([*config.data.train_manifests, "more.csv"])
        yield (
            f"{amount} is little speech, so more of it helps most. "
            "List it in more.csv, and train on both",
            command.train(f"data.train_manifest={manifests}", without=_NEW_RUN),
        )


def _late_gain(records: list[Record], score: Monitor, loss_agrees: bool) -> str | None:
    """Describe how the error fell in the last third of the validations, if it fell by enough.

    It falls a little at the end of any decaying schedule, so a small gain needs the loss to agree.
    """
    split = 2 * len(records) // 3
    epochs = max(1, records[-1]["epoch"] - records[split - 1]["epoch"])
    if score is Monitor.accuracy:
        curves = {"error": [100 - record["accuracy"] for record in records]}
    else:  # the WER stays near 100% for as long as most words have a wrong letter
        curves = {name.upper(): [record[name] for record in records] for name in ("wer", "cer")}
    for name, errors in curves.items():
        earlier = min(errors[:split])
        gain = earlier - min(errors)
        is_steep = name != "WER" and gain >= _STEEP_FALL * epochs  # the WER is too noisy for this
        if is_steep or (loss_agrees and gain > max(0.05 * earlier, 0.5)):
            return f"its last validations cut the {name} from {earlier:.1f}% to {min(errors):.1f}%"
    return None


def _twice_as_long(run: Run) -> list[str]:
    """The settings that double what the run did, whichever limit ended it."""
    if minutes := run.config.training.minutes:
        return [f"training.minutes={2 * minutes:g}"]
    position = run.state.position
    settings = [f"training.epochs={2 * position.epochs_begun}"]
    if run.config.training.max_steps:
        settings.append(f"training.max_steps={2 * position.step}")
    return settings


def _manifests(config: TrainConfig) -> list[str]:
    """A recipe may have supplied them, and the suggestion replaces the recipe."""
    words = [f"data.train_manifest={typed(config.data.train_manifest)}"]
    if config.data.val_manifest and not config.data.validate_on_train:
        words.append(f"data.val_manifest={typed(config.data.val_manifest)}")
    return words
