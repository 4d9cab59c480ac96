"""What an error leaves behind."""

import json
import os
import shutil
from functools import partial
from pathlib import Path

import pytest
import torch

import deepspeech_app
from deepspeech_app import Callback, UserError
from deepspeech_app.storage.store import get_bytes, open_store, put_bytes
from deepspeech_app.tracking.run_listing import list_runs
from tests.support import runs


class Crash(Callback):
    """Fails after a step, or at the start for step 0. First it may act as a newer launch would."""

    def __init__(self, taken_over=None):
        self.taken_over = taken_over

    def on_start(self, state):
        self.on_step(state, None)

    def on_step(self, state, report):
        if os.environ.get("CRASH_AT") == str(report.step if report else 0):
            if self.taken_over:
                put_bytes(open_store(self.taken_over), ".owner", b"a newer launch")
            raise ZeroDivisionError("my callback")


def settings(arguments, **options):
    """Three small steps with a `Crash`, on the manifests and in the store of these arguments."""
    wanted = ("data.train_manifest", "data.val_manifest", "checkpointing")
    return dict(word.split("=", 1) for word in arguments if word.startswith(wanted)) | {
        "+callbacks.crash": {"_target_": f"{__name__}.Crash", **options},
        "data.batch_size": 2,
        "model.hidden_size": 8,
        "model.hidden_layers": 1,
        "training.max_steps": 3,
        "training.validate_every": 1,
    }


@pytest.fixture(autouse=True)
def _no_curves(monkeypatch):
    monkeypatch.setattr("deepspeech_app.tracking.plots.draw_curves", lambda history: b"")


@pytest.mark.parametrize(
    "bad", [{"data.train_manifest": "absent.csv"}, {"checkpointing.continue_from": "absent.pth"}]
)
def test_a_failed_start_leaves_nothing(bad):
    with pytest.raises(UserError, match="absent"):
        deepspeech_app.train(bad)
    assert os.listdir() == []


def test_each_error_is_recorded_until_the_run_has_finished(tiny, own_corpus, monkeypatch):
    folder, data = own_corpus
    chosen = settings([*tiny, *data]) | {"data.outage_seconds": 0}
    monkeypatch.setenv("CRASH_AT", "2")
    with pytest.raises(ZeroDivisionError):
        deepspeech_app.train(chosen)
    result = runs.result("run")
    assert (result["status"], result["steps"]) == ("failed", 2)
    assert result["reason"] == "ZeroDivisionError: my callback"
    assert not Path("run/.lock").exists()

    with pytest.raises(UserError, match="other settings"):  # so it is not this run's launch
        deepspeech_app.train(chosen | {"training.seed": 1})
    assert runs.result("run") == result

    shutil.move(folder, "away")
    with pytest.raises(UserError) as caught:
        deepspeech_app.train(chosen)
    assert runs.result("run")["reason"] == str(caught.value)
    [listed] = list_runs("run")
    assert (listed.status, listed.steps, listed.score) == ("failed", 1, result["best_wer"])

    shutil.move("away", folder)
    monkeypatch.delenv("CRASH_AT")
    finished = deepspeech_app.train(chosen).result
    assert (finished["status"], finished.get("reason")) == ("finished", None)

    monkeypatch.setenv("CRASH_AT", "0")
    with pytest.raises(ZeroDivisionError):
        deepspeech_app.train(chosen)
    shutil.move(folder, "away")
    with pytest.raises(UserError):
        deepspeech_app.train(chosen)
    assert runs.result("run") == finished


@pytest.mark.parametrize("is_superseded", [False, True])
def test_in_a_bucket_only_the_newest_launch_records_an_error(
    tiny, cloud, monkeypatch, is_superseded
):
    chosen = settings([*tiny, *cloud.arguments()], taken_over=is_superseded and cloud.address)
    monkeypatch.setenv("CRASH_AT", "0")
    with pytest.raises(ZeroDivisionError):
        deepspeech_app.train(chosen)
    store = open_store(cloud.address)
    if is_superseded:
        assert "result.json" not in store.list()
    else:
        assert json.loads(get_bytes(store, "result.json"))["status"] == "failed"


def test_the_reason_is_the_message_that_the_user_saw(tiny, monkeypatch):
    too_large = partial(torch.empty, 2**60, dtype=torch.int8)
    monkeypatch.setattr("deepspeech_app.launch.timing.batch_losses", lambda *_: too_large())
    with pytest.raises(UserError, match="Out of memory") as caught:
        deepspeech_app.train(settings(tiny))
    assert runs.result("run")["reason"] == str(caught.value)
