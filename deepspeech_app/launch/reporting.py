"""What a run reports: its first and last messages, and result.json."""

import logging
import os
import shlex
from typing import Any

import torch

from deepspeech_app.checkpoint.run_folder import RESULT, SKIPPED, RunFolder
from deepspeech_app.config.train import Sharding, TrainConfig
from deepspeech_app.data.dataset import Dataset
from deepspeech_app.data.screening import first_few
from deepspeech_app.errors import counted
from deepspeech_app.launch.advice import next_steps, use_mended_rows
from deepspeech_app.launch.command_line import CommandLine
from deepspeech_app.launch.context import Launch
from deepspeech_app.launch.language_model import describe_design
from deepspeech_app.tracking.progress import describe_scores
from deepspeech_app.training.run import Run
from deepspeech_app.training.state import Results

log = logging.getLogger(__name__)


def log_start(launch: Launch, folder: RunFolder) -> None:
    """Say what is trained on what, and all that was noticed in the data."""
    run = launch.run
    data = run.data
    lines = {
        "Run": folder.store.address,
        "Data": f"{_describe_size(data.train)} to train on, "
        f"{_describe_size(*data.validation.values())} to validate on",
        "Model": _describe_model(run),
        "Training": _describe_training(run.config),
        "Device": _describe_device(run),
    }
    if launch.origin:
        label = "Resuming" if launch.is_resume else "From"
        lines[label] = f"step {run.state.position.step}, {launch.origin}"
    for label, text in lines.items():
        log.info("%-9s %s", label, text)
    for notice in data.notices:
        log.info("%s", notice)
    if data.warnings:
        log.warning("%s", first_few(data.warnings))
    if data.skipped:
        used = sum(len(dataset.durations) for dataset in (data.train, *data.validation.values()))
        count = f"{len(data.skipped)} of {len(data.skipped) + used}"
        listing = f"{folder.store.address}/{SKIPPED}"
        log.warning(
            "%s\nSkipped (%s); all are listed in %s", first_few(data.skipped), count, listing
        )
    if data.mended and not run.is_finished:  # a finished run says it last
        log.warning("%s:\n  %s", *use_mended_rows(run, folder, launch.command))


def _describe_model(run: Run) -> str:
    model = run.state.model
    size = sum(p.numel() for p in model.parameters())
    frozen = sum(p.numel() for p in model.parameters() if not p.requires_grad)
    text = f"{model.describe()}, {size / 1e6:.2f} M parameters, {len(run.data.alphabet)} labels"
    if frozen:
        text += f", {frozen / size:.0%} frozen"
    return text


def _describe_training(config: TrainConfig) -> str:
    training = config.training
    length = counted(int(training.epochs), "epoch")
    if training.max_steps:
        length = f"at most {length} or {counted(training.max_steps, 'step')}"
    if config.data.batch_size:
        batch = counted(config.data.batch_size, "utterance")
    else:
        batch = f"{config.data.batch_seconds:g} s"
    return (
        f"{length} of {config.optim.kind} at {config.optim.learning_rate:g} "
        f"({config.schedule.kind}), steps of {training.micro_batches} x {batch}, "
        f"monitoring {training.monitor}"
    )


def _describe_device(run: Run) -> str:
    training = run.config.training
    text = f"{run.ranks.size} x {run.ranks.device.type}, {training.precision}"
    text += f", threads: {torch.get_num_threads()}"
    if training.sharding is Sharding.fsdp:
        text += ", sharded" if run.is_sharded else ", not sharded, since it is one rank"
    return text


def _describe_size(*datasets: Dataset) -> str:
    minutes = sum(dataset.durations.sum() for dataset in datasets) / 60
    length = f"{minutes / 60:.1f} h" if minutes > 120 else f"{minutes:.1f} min"
    return f"{counted(sum(len(dataset.durations) for dataset in datasets), 'clip')} ({length})"


def result_of(run: Run, status: str) -> dict[str, Any]:
    """The contents of result.json."""
    state = run.state
    notes = list(state.results.notes)
    if run.data.skipped:
        count = len(run.data.skipped)
        notes.insert(0, f"Rows that were unusable at the start: {count}. See {SKIPPED}.")
    result = {
        "status": status,
        "steps": state.position.step,
        "epochs": state.position.epoch,
        "stopped_early": run.has_stopped_early,
        "monitor": str(run.config.training.monitor),
        "skipped_steps": state.results.skipped_steps,
        "notes": notes,
        **best_entries(state.results, str(run.data.monitor), str(run.config.training.monitor)),
    }
    if lm := state.results.language_model:
        result["lm_wer"] = lm["wer"]
        result["lm_greedy_wer"] = lm["greedy_wer"]
        result["lm_shared_wer"] = lm["shared"]["wer"]
    return result


def best_entries(results: Results, *scores: str) -> dict[str, Any]:
    """The best model's step and metrics. The `scores` are null before the first validation."""
    entries = dict.fromkeys(["best_step", *(f"best_{name}" for name in scores)])
    if best := results.final_model:
        entries["best_step"] = best.position["step"]
        entries |= {f"best_{name}": value for name, value in best.metrics.items()}
    return entries


def log_end(run: Run, folder: RunFolder, command: CommandLine) -> None:
    """Say where the best model is, how good it is, and what to do next."""
    best = run.state.results.final_model
    if not best:
        log.warning("No validation gave a usable model in this run.")
        return
    model = f"{folder.store.address}/{folder.config.best_val_model_name}"
    if run.has_stopped_early:
        log.info("Stopping early: no improvement in %d validations.", run.config.training.patience)
    source = "an average" if best is run.state.results.average else f"step {best.position['step']}"
    score = describe_scores({run.data.monitor: best.metrics[run.data.monitor]})
    log.info("Finished. The best model (%s, %s) is %s", source, score, model)
    if run.state.results.notes:
        log.warning("It may differ from an undisturbed run's. See the notes in %s.", RESULT)
    if best.metrics["empty"] == 100:
        log.warning(
            "Its transcripts are still empty, which is normal early on. Train longer, or add data."
        )
    if run.config.training.build_lm and (lm := run.state.results.language_model):
        _log_language_model(lm, folder)
    if run.data.mended:
        log.warning("%s:\n  %s", *use_mended_rows(run, folder, command))
    for advice, typed in next_steps(run, command):
        log.info("%s:\n  %s", advice, typed)
    # Packed and remote clips are not on this disk.
    clip = run.data.example_path if os.path.isfile(run.data.example_path) else "YOUR_CLIP.wav"
    arguments = [f"model.model_path={folder.store.address}", f"audio_path={clip}"]
    log.info("Try it:\n  %s transcribe %s", command.program, shlex.join(arguments))


def _log_language_model(lm: dict[str, Any], folder: RunFolder) -> None:
    change = f"from {lm['greedy_wer']:.2f}% to {lm['wer']:.2f}%"
    outcome = "That is no gain, so it is not used"
    if lm["arpa"]:
        outcome = f"It is stored with the model, in {folder.store.address}"
    log.info(
        "The language model (%s) takes the WER of its tuning clips %s. They chose it, so expect a "
        "smaller gain on new speech. %s.",
        describe_design(lm["design"]),
        change,
        outcome,
    )
    shared = lm["shared"]
    if lm["arpa"] or shared["arpa"]:
        log.info(
            "Share only %s. Its smaller language model has no phrase that was said only once, "
            "and gives a WER of %.2f%%.",
            folder.config.best_val_model_name,
            min(shared["wer"], shared["greedy_wer"]),
        )


def describe_divergence(run: Run) -> str:
    """The error of a run that skipped too many steps in a row."""
    results = run.state.results
    advice = "Lower optim.learning_rate or optim.max_norm"
    if run.config.training.precision != "fp32":
        advice += ", or try training.precision=fp32"
    return (
        f"Training diverged: the loss or gradient was not finite for {results.skipped_in_a_row} "
        f"steps in a row, up to step {run.state.position.step}. {advice}."
    )
