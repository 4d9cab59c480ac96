"""`deepspeech_app.train` and `evaluate`, in this process and in a notebook."""

import io
import json
import logging
import random
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import hydra
import numpy as np
import pytest
import torch

import deepspeech_app
from deepspeech_app.cli.parsing.hydra_app import compose_request
from deepspeech_app.cli.parsing.overrides import as_overrides
from tests.support import runs
from tests.support.processes import run


class Interrupt(deepspeech_app.Callback):
    signals = ()

    def on_step(self, state, report):
        for number in self.signals if report.step == 12 else ():
            signal.raise_signal(number)


@pytest.fixture
def settings(corpus):
    """The same as `tiny`."""
    return {
        "data.train_manifest": corpus / "train.jsonl",
        "data.val_manifest": str(corpus / "val.jsonl"),
        "data.augmentation.noise_dir": corpus / "noise",
        "data.augmentation.pad_prob": 0,
        "data.batch_seconds": 3.5,
        "model.hidden_size": 16,
        "model.hidden_layers": 2,
        "model.conv_channels": [4, 4],
        "training.epochs": 3,
        "visualization.log_every": 1,
    }


def process_state():
    logger = logging.getLogger("deepspeech_app")
    return {
        "handlers": [signal.getsignal(number) for number in signal.valid_signals()],
        "random": (
            random.getstate(),
            np.random.get_state()[1].tolist(),
            torch.get_rng_state().tolist(),
        ),
        "logging": (logger.handlers, logger.level, logger.propagate),
        "denormals": (torch.tensor(1e-40) * 1).item(),
        "threads": torch.get_num_threads(),
    }


def test_it_gives_the_commands_folder_and_bits_and_leaves_nothing_behind(
    settings, tiny, uninterrupted
):
    torch.set_flush_denormal(False)
    before = process_state()
    done = deepspeech_app.train(settings)
    assert process_state() == before
    runs.assert_same_run(done.folder, uninterrupted())
    assert (done.status, done.result) == ("finished", runs.result(done.folder))
    assert done.metrics["cer"] == done.result["best_cer"]
    assert done.history == runs.events(done.folder)
    assert f"Resuming  step 30, {done.folder}/" in run(*tiny[:-1]).err


@pytest.mark.parametrize("signals", [[signal.SIGINT], [signal.SIGTERM], 2 * [signal.SIGINT]])
def test_a_signal_saves_and_the_same_call_resumes(settings, uninterrupted, monkeypatch, signals):
    monkeypatch.setattr(Interrupt, "signals", signals)
    monkeypatch.setattr(deepspeech_app, "Interrupt", Interrupt, raising=False)
    settings["+callbacks.stop"] = {"_target_": "deepspeech_app.Interrupt"}
    handlers = process_state()["handlers"]
    if len(signals) == 2:
        with pytest.raises(KeyboardInterrupt):
            deepspeech_app.train(settings)
    else:
        stopped = deepspeech_app.train(settings)
        assert (stopped.status, runs.result(stopped.folder)["steps"]) == ("preempted", 13)
    assert process_state()["handlers"] == handlers
    monkeypatch.setattr(Interrupt, "signals", ())
    runs.assert_same_run(deepspeech_app.train(settings).folder, uninterrupted())


def test_it_works_in_a_thread_and_inside_another_hydra_app(settings):
    with (
        hydra.initialize_config_dir(str(Path.cwd()), version_base="1.3"),
        ThreadPoolExecutor() as pool,
    ):
        done = pool.submit(deepspeech_app.train, settings | {"training.max_steps": 1}).result()
        assert hydra.compose(overrides=["+mine=1"]) == {"mine": 1}
    assert done.status == "finished"


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"training.epoch": 1}, "Did you mean training.epochs"),
        ({"optim": "adamw"}, "Did you mean adam"),
        ({"training.seed": "x"}, "must be a whole number"),
        ({"data.train_manifest": "gone.csv"}, "gone.csv"),
        (["optim=adam"], "must be a dict"),
    ],
)
def test_bad_input_raises_and_does_not_exit(given, message):
    with pytest.raises(deepspeech_app.UserError, match=message):
        deepspeech_app.train(given)


@pytest.mark.parametrize("given", [{"device": "cuda"}, {"device": "gpu"}, {"beam_width": "x"}])
def test_load_explains_a_bad_keyword(uninterrupted, given):
    with pytest.raises(deepspeech_app.UserError, match=next(iter(given))):
        deepspeech_app.load(uninterrupted(), **given)


def test_a_callers_handler_gets_the_progress_and_a_run_stands_for_its_folder(settings, monkeypatch):
    messages, logger = io.StringIO(), logging.getLogger("deepspeech_app")
    monkeypatch.setattr(logger, "handlers", [logging.StreamHandler(messages)])
    done = deepspeech_app.train(settings | {"training.max_steps": 1})
    assert "Finished." in messages.getvalue()
    assert deepspeech_app.evaluate(done, settings["data.val_manifest"]).wer == done.metrics["wer"]
    with pytest.raises(deepspeech_app.UserError, match="cannot be a Recogniser"):
        deepspeech_app.evaluate(deepspeech_app.load(done), "val.jsonl")


def test_awkward_values_arrive_as_they_were_given():
    paths, table = ["a, b=[é].csv", "it's.csv"], {"&": " and ", "d'": "de ", ":": ","}
    given = {"data.train_manifest": paths, "data.val_manifest": {"x": paths[0], "y": paths[1]}}
    given |= {"data.text.replace": table, "checkpointing.save_folder": Path("a, b (1)")}
    given |= {"optim.learning_rate": 1e-5, "training.patience": None, "data.sortagrad": False}
    config = compose_request(as_overrides(given)).config
    assert config.data.train_manifests == paths == list(config.data.val_manifests.values())
    assert dict(config.data.text.replace) == table
    assert config.checkpointing.save_folder == "a, b (1)"
    assert (config.optim.learning_rate, config.data.sortagrad) == (1e-5, False)


def test_evaluate_gives_the_commands_scores_and_rows(uninterrupted, corpus):
    shutil.copytree(corpus, "data")
    model, search = uninterrupted(), {"lm.decoder_type": "beam", "lm.beam_width": 3}
    scores = deepspeech_app.evaluate(model, "data/val.jsonl", search)
    words = f"model.model_path={model}", "test_manifest=data/val.jsonl", *as_overrides(search)
    printed = json.loads(run("evaluate", *words, "format=json", "rows=rows.jsonl").out)
    assert (scores.wer, scores.cer, scores.metrics) == (printed["wer"], printed["cer"], printed)
    filled = [{key: v for key, v in row.items() if v is not None} for row in scores.rows]
    assert filled == runs.read_lines("rows.jsonl")
