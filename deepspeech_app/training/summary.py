"""What a person reads at the start and the end of a run, and what result.json says."""

import logging
import shlex
from typing import Any

import torch

from deepspeech_app.checkpoint.names import SKIPPED
from deepspeech_app.checkpoint.run_folder import RunFolder
from deepspeech_app.data.dataset import Dataset
from deepspeech_app.data.screening import abridged
from deepspeech_app.tracking.progress import describe_scores
from deepspeech_app.training.origin import Origin
from deepspeech_app.training.run import Run

log = logging.getLogger(__name__)


def introduce(run: Run, folder: RunFolder, origin: Origin | None) -> None:
    config, data, model = run.config, run.data, run.config.model
    size = sum(parameter.numel() for parameter in run.state.model.parameters())
    batch = config.data.batch_size
    budget = f"{batch} utterances" if batch else f"{config.data.batch_seconds:g} s"
    length = f"{config.training.epochs} epochs"
    if config.training.max_steps:
        length += f" or {config.training.max_steps} steps"
    lines = {
        "Run": folder.store.address,
        "Data": f"{_amount(data.train)} to train on, "
        f"{_amount(*data.validation.values())} to validate on",
        "Model": f"{model.kind} {model.rnn_type}, {model.hidden_layers} x {model.hidden_size}, "
        f"{size / 1e6:.2f} M parameters, {len(data.alphabet)} labels",
        "Training": f"{length} of {config.optim.kind} at {config.optim.learning_rate:g} "
        f"({config.schedule.kind}), {run.loader.micro_batches} x {budget} a step",
        "Device": f"{run.ranks.size} x {run.ranks.device.type}, {run.precision}, "
        f"threads: {torch.get_num_threads()}",
    }
    if frozen := sum(p.numel() for p in run.state.model.parameters() if not p.requires_grad):
        lines["Model"] += f", {frozen / size:.0%} frozen"
    if origin:
        lines["Resuming" if origin.is_own else "From"] = (
            f"step {run.state.position.step}, {origin.address}"
        )
    for label, text in lines.items():
        log.info("%-9s %s", label, text)
    for remark in data.remarks:
        log.info("%s", remark)
    if data.notes:
        log.warning("%s", abridged(data.notes))
    if data.skipped:
        used = (data.train, *data.validation.values())
        total = len(data.skipped) + sum(len(dataset.durations) for dataset in used)
        listing = f"{folder.store.address}/{SKIPPED}"
        count = f"{len(data.skipped)} of {total}"
        log.warning(
            "%s\nSkipped (%s); all are listed in %s", abridged(data.skipped), count, listing
        )


def _amount(*datasets: Dataset) -> str:
    minutes = sum(dataset.durations.sum() for dataset in datasets) / 60
    length = f"{minutes / 60:.1f} h" if minutes > 120 else f"{minutes:.1f} min"
    return f"{sum(len(dataset.durations) for dataset in datasets)} clips ({length})"


def result_of(run: Run, status: str) -> dict[str, Any]:
    state = run.state
    best = state.results.winner
    return {
        "status": status,
        "steps": state.position.step,
        "epochs": state.position.epoch,
        "stopped_early": run.is_out_of_patience,
        "monitor": str(run.config.training.monitor),
        "skipped_steps": state.results.skipped_steps,
        "best_step": best.position["step"] if best else None,
        **dict.fromkeys(f"best_{name}" for name in (run.data.monitor, run.config.training.monitor)),
        **{f"best_{name}": value for name, value in (best.metrics if best else {}).items()},
    }


def conclude(run: Run, folder: RunFolder, program: str) -> None:
    best = run.state.results.winner
    if not best:
        log.warning("No validation gave a usable model in this run.")
        return
    model = f"{folder.store.address}/{run.config.checkpointing.best_val_model_name}"
    if run.is_out_of_patience:
        log.info("Stopping early: no gain in %d validations.", run.config.training.patience)
    source = "an average" if best is run.state.results.average else f"step {best.position['step']}"
    score = describe_scores({run.data.monitor: best.metrics[run.data.monitor]})
    log.info("Finished. The best model (%s, %s) is %s", source, score, model)
    if best.metrics["empty"] == 100:
        log.warning("It writes nothing yet, as CTC does at first. Train longer, or add data.")
    arguments = [f"model.model_path={folder.store.address}", f"audio_path={run.data.sample_path}"]
    log.info("Try it:\n  %s transcribe %s", program, shlex.join(arguments))


def diagnosis(run: Run) -> str:
    results = run.state.results
    advice = "Lower optim.learning_rate or optim.max_norm"
    if run.precision != "fp32":
        advice += ", or try training.precision=fp32"
    return (
        f"Training diverged: the loss or gradient was not finite for {results.skipped_in_a_row} "
        f"steps in a row, up to step {run.state.position.step}. {advice}."
    )
