"""Training and evaluating from Python, with the commands' keys and values."""

import json
import logging
import os
import random
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

Settings = Mapping[str, Any]
Address = str | os.PathLike[str]


@dataclass(frozen=True)
class Run:
    """What `train` gives."""

    status: str  # finished, preempted or diverged
    folder: Path | str  # a string is an address in a bucket
    metrics: dict[str, float]  # the best model's validation scores; empty before the first
    result: dict[str, Any] = field(repr=False)  # as in result.json
    history: list[dict[str, Any]] = field(repr=False)  # as in metrics.jsonl

    def __fspath__(self) -> str:
        """So that a run can stand for its folder."""
        return os.fspath(self.folder)


@dataclass(frozen=True)
class Scores:
    """What `evaluate` gives."""

    wer: float | None  # in percent; None for a basecaller
    cer: float | None
    metrics: dict[str, Any] = field(repr=False)  # as from `evaluate format=json`
    rows: list[dict[str, Any]] = field(repr=False)  # as from `evaluate rows=`


def train(settings: Settings | None = None) -> Run:
    """Train, or resume, as in `train({"optim": "adam", "data.train_manifest": "train.csv"})`.

    Ctrl-C or SIGTERM saves the run, and returns it as `preempted`. Bad input raises UserError.
    """
    # Imported here so that `import deepspeech_app` waits for neither Hydra nor torch.
    from deepspeech_app.cli.parsing.hydra_app import compose_request
    from deepspeech_app.cli.parsing.overrides import as_overrides
    from deepspeech_app.cli.train import launch
    from deepspeech_app.storage.store import is_remote

    overrides = as_overrides(settings or {})
    request = compose_request(overrides)
    with _as_a_command(request.config.encoding), _as_a_new_process():
        outcome = launch(request, overrides)
    folder = outcome.address if is_remote(outcome.address) else Path(outcome.address)
    history = list(map(json.loads, outcome.history))
    return Run(outcome.result["status"], folder, outcome.metrics, outcome.result, history)


def evaluate(model: Address, manifest: Address, settings: Settings | None = None) -> Scores:
    """Score a checkpoint or a run folder. `settings` are the command's other keys."""
    from deepspeech_app.cli.parsing.hydra_app import compose_settings
    from deepspeech_app.cli.parsing.overrides import as_overrides
    from deepspeech_app.evaluation.rows import row_entries
    from deepspeech_app.evaluation.scoring import score_model

    named = {"model.model_path": model, "test_manifest": manifest, **(settings or {})}
    config = compose_settings("evaluate", as_overrides(named))
    with _as_a_command(config.encoding):
        _, scores, rows = score_model(config, ranks_rows=True)
    return Scores(scores.get("wer"), scores.get("cer"), scores, row_entries(rows, Path()))


@contextmanager
def _as_a_command(encoding: str | None) -> Iterator[None]:
    """Messages are shown as by the command, unless the caller has given our logger a handler."""
    from deepspeech_app.errors import count_hidden_warnings
    from deepspeech_app.terminal import configure_logging, main_rank_level
    from deepspeech_app.text.encoding import use_code_page

    logger = logging.getLogger("deepspeech_app")
    level = logger.level
    routing = logger.handlers, logger.propagate
    if not logger.handlers:
        configure_logging()
    logger.setLevel(level or main_rank_level())
    use_code_page(encoding)
    try:
        yield
    finally:
        count_hidden_warnings()
        use_code_page(None)
        logger.handlers, logger.propagate = routing
        logger.setLevel(level)


@contextmanager
def _as_a_new_process() -> Iterator[None]:
    """Training gets the same bits as the command, and leaves the caller's settings as they were."""
    import numpy as np
    import torch

    from deepspeech_app.models.device import kernel_choices_kept
    from deepspeech_app.models.processor import flush_denormals, stop_keeping_memory
    from deepspeech_app.storage import files

    threads = torch.get_num_threads()
    numpy_state = np.random.get_state()
    own_state = random.getstate()
    flush_denormals(True)
    try:
        gpus = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
        with torch.random.fork_rng(gpus), torch.enable_grad(), kernel_choices_kept():
            yield
    finally:
        torch.set_num_threads(threads)
        flush_denormals(False)
        np.random.set_state(numpy_state)
        random.setstate(own_state)
        files.configure()
        stop_keeping_memory()
