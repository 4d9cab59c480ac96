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
from deepspeech_app.tracking.progress import describe_scores
from deepspeech_app.training.starting_point import StartingPoint
from deepspeech_app.training.state import Results, Run

log = logging.getLogger(__name__)


def log_start(
    run: Run, config: TrainConfig, folder: RunFolder, start: StartingPoint | None
) -> None:
    data = run.data
    size = sum(parameter.numel() for parameter in run.state.model.parameters())
    batch = config.data.batch_size
    budget = counted(batch, "utterance") if batch else f"{config.data.batch_seconds:g} s"
    length = counted(int(config.training.epochs), "epoch")
    if config.training.max_steps:
        length = f"at most {length} or {counted(config.training.max_steps, 'step')}"
    lines = {
        "Run": folder.store.address,
        "Data": f"{_describe_size(data.train)} to train on, "
        f"{_describe_size(*data.validation.values())} to validate on",
        "Model": f"{run.state.model.describe()}, "
        f"{size / 1e6:.2f} M parameters, {len(data.alphabet)} labels",
        "Training": f"{length} of {config.optim.kind} at {config.optim.learning_rate:g} "
        f"({config.schedule.kind}), steps of {run.loader.micro_batches} x {budget}, "
        f"monitoring {config.training.monitor}",
        "Device": f"{run.ranks.size} x {run.ranks.device.type}, {run.training.precision}, "
        f"threads: {torch.get_num_threads()}",
    }
    if run.training.sharding is Sharding.fsdp:
        lines["Device"] += ", sharded" if run.is_sharded else ", not sharded, since it is one rank"
    if frozen := sum(p.numel() for p in run.state.model.parameters() if not p.requires_grad):
        lines["Model"] += f", {frozen / size:.0%} frozen"
    if start:
        lines["Resuming" if start.is_resume else "From"] = (
            f"step {run.state.position.step}, {start.address}"
        )
    for label, text in lines.items():
        log.info("%-9s %s", label, text)
    for notice in data.notices:
        log.info("%s", notice)
    if data.warnings:
        log.warning("%s", first_few(data.warnings))
    if data.skipped:
        used = (data.train, *data.validation.values())
        total = len(data.skipped) + sum(len(dataset.durations) for dataset in used)
        listing = f"{folder.store.address}/{SKIPPED}"
        count = f"{len(data.skipped)} of {total}"
        log.warning(
            "%s\nSkipped (%s); all are listed in %s", first_few(data.skipped), count, listing
        )


def _describe_size(*datasets: Dataset) -> str:
    minutes = sum(dataset.durations.sum() for dataset in datasets) / 60
    length = f"{minutes / 60:.1f} h" if minutes > 120 else f"{minutes:.1f} min"
    return f"{counted(sum(len(dataset.durations) for dataset in datasets), 'clip')} ({length})"


def _skipped_note(run: Run) -> str:
    return f"Rows that were unusable at the start: {len(run.data.skipped)}. See {SKIPPED}."


def result_of(run: Run, status: str) -> dict[str, Any]:
    """The contents of result.json."""
    state = run.state
    notes = list(state.results.notes)
    if run.data.skipped:
        notes.insert(0, _skipped_note(run))
    lm = state.results.language_model or {}
    return {
        "status": status,
        "steps": state.position.step,
        "epochs": state.position.epoch,
        "stopped_early": run.has_stopped_early,
        "monitor": str(run.training.monitor),
        "skipped_steps": state.results.skipped_steps,
        "notes": notes,
        **best_entries(state.results, str(run.data.monitor), str(run.training.monitor)),
        **{f"lm_{name}": lm[name] for name in ("wer", "greedy_wer") if lm},
        **({"lm_shared_wer": lm["shared"]["wer"]} if lm else {}),
    }


def best_entries(results: Results, *scores: str) -> dict[str, Any]:
    """The best model's step and metrics. The `scores` are null before the first validation."""
    best = results.final_model
    return {
        "best_step": best.position["step"] if best else None,
        **dict.fromkeys(f"best_{name}" for name in scores),
        **{f"best_{name}": value for name, value in (best.metrics if best else {}).items()},
    }


def log_end(run: Run, config: TrainConfig, folder: RunFolder, command: CommandLine) -> None:
    best = run.state.results.final_model
    if not best:
        log.warning("No validation gave a usable model in this run.")
        return
    model = f"{folder.store.address}/{folder.config.best_val_model_name}"
    if run.has_stopped_early:
        log.info("Stopping early: no improvement in %d validations.", run.training.patience)
    source = "an average" if best is run.state.results.average else f"step {best.position['step']}"
    score = describe_scores({run.data.monitor: best.metrics[run.data.monitor]})
    log.info("Finished. The best model (%s, %s) is %s", source, score, model)
    if run.state.results.notes:
        log.warning("It may differ from an undisturbed run's. See the notes in %s.", RESULT)
    if best.metrics["empty"] == 100:
        log.warning(
            "Its transcripts are still empty, which is normal early on. Train longer, or add data."
        )
    if run.training.build_lm and (lm := run.state.results.language_model):
        _log_language_model(lm, folder)
    if run.data.mended:
        log.warning("%s:\n  %s", *use_mended_rows(run, folder, command))
    for advice, typed in next_steps(run, config, command):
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
    log.info("The language model takes the WER of its tuning clips %s. %s.", change, outcome)
    shared = lm["shared"]
    if lm["arpa"] or shared["arpa"]:
        log.info(
            "Share only %s. It holds no phrase that was said only once, so alone it gives %.2f%%.",
            folder.config.best_val_model_name,
            min(shared["wer"], shared["greedy_wer"]),
        )


def describe_divergence(run: Run) -> str:
    results = run.state.results
    advice = "Lower optim.learning_rate or optim.max_norm"
    if run.training.precision != "fp32":
        advice += ", or try training.precision=fp32"
    return (
        f"Training diverged: the loss or gradient was not finite for {results.skipped_in_a_row} "
        f"steps in a row, up to step {run.state.position.step}. {advice}."
    )
