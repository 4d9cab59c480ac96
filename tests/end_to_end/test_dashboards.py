import json
import shutil
import signal
import subprocess
import sys
import urllib.request
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from matplotlib.image import imread
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from deepspeech_app.tracking.plots import smooth
from tests.support import faults, runs
from tests.support.loopback import free_port, is_listening, wait_until
from tests.support.processes import run
from tests.support.proxy import BUCKET

KILL = {"hooks": [partial(faults.signal_at, faults.STEP, 17)], "code": -9}


def read_events(folder):
    """What TensorBoard shows: it hides the points that a later launch has purged."""
    everything = dict.fromkeys(["scalars", "images", "audio", "histograms", "tensors"], 0)
    return EventAccumulator(str(folder), everything).Reload()


def assert_unbroken(events, folder):
    for tag, kind, name in (
        ("train/loss", "step", "loss"),
        ("validation/cer", "validation", "cer"),
    ):
        rows = runs.events(folder, kind)
        assert [point.step for point in events.Scalars(tag)] == [row["step"] for row in rows]
        values = [point.value for point in events.Scalars(tag)]
        assert values == pytest.approx([row[name] for row in rows])


def test_tensorboard_shows_one_curve_and_all_its_panels_after_a_kill(tiny, uninterrupted):
    command = [*tiny, "visualization.tensorboard=true", "visualization.log_params=true"]
    run(*command, **KILL)
    run(*command)
    runs.assert_same_run("run", uninterrupted())
    events = read_events("run/tensorboard")
    assert_unbroken(events, "run")
    names = ("lr", "grad_norm", "loss_scale", "audio_seconds_per_second")
    assert {f"train/{name}" for name in names} | {"validation/wer"} <= set(events.Tags()["scalars"])
    validated = [row["step"] for row in runs.events("run", "validation")]
    for tag in ("weights/output.weight", "gradients/output.weight"):
        assert [point.step for point in events.Histograms(tag)] == validated
    assert [point.step for point in events.Tensors("sample_1/transcript/text_summary")] == validated
    assert {clip.sample_rate for clip in events.Audio("sample_1/audio")} == {16_000}
    assert {image.height for image in events.Images("sample_1/spectrogram")} == {64}
    settings = read_events("run/tensorboard/hparams")
    assert (
        b"model.hidden_size"
        in settings.PluginTagToContent("hparams")["_hparams_/session_start_info"]
    )
    last = runs.events("run", "validation")[-1]
    assert settings.Scalars("hparams/loss")[-1].value == pytest.approx(last["loss"])


def test_tensorboard_is_whole_on_a_new_machine(tiny, cloud):
    command = [*tiny, "checkpointing=gcs", f"checkpointing.gcs_bucket={BUCKET}"]
    command += [f"checkpointing.gcs_save_folder={cloud.folder}", "visualization.tensorboard=true"]
    command += ["visualization.log_dir=logs", "visualization.id=mine"]
    run(*command, hooks=[partial(faults.signal_at, faults.STEP, 17, 15)], code=143)
    shutil.rmtree("run")
    shutil.rmtree("logs")
    run(*command)
    assert_unbroken(read_events("logs/mine"), "run")


def test_tensorboard_fills_in_the_steps_that_ran_without_it(tiny):
    def stop_after(steps):
        return {"hooks": [partial(faults.signal_at, faults.STEP, steps, 15)], "code": 143}

    run(*tiny, "visualization.tensorboard=true", **stop_after(4))
    run(*tiny, **stop_after(9))
    run(*tiny, "visualization.tensorboard=true")
    assert_unbroken(read_events("run/tensorboard"), "run")


def test_tensorboard_gets_every_point_of_a_history_that_is_thinned(tiny, uninterrupted):
    hooks = [
        partial(faults.set_attribute, f"deepspeech_app.training.history:{name}", value)
        for name, value in {"MAX_LINES": 12, "_KEPT_LINES": 3}.items()
    ]
    run(*tiny, "visualization.tensorboard=true", hooks=hooks)
    assert_unbroken(read_events("run/tensorboard"), uninterrupted())
    assert Path("run/metrics.jsonl").read_text() == runs.newest("run")["results"]["history"]


def test_a_run_leaves_a_picture_with_its_curves(tiny):
    run(*tiny, env={"DRAW_CURVES": "1"})
    pixels = (255 * imread("run/curves.png")[..., :3]).round()
    loss, scores, rate = np.array_split(pixels[45:], 3, axis=1)  # below the legends
    blue, orange = (0x1F, 0x77, 0xB4), (0xFF, 0x7F, 0x0E)
    for panel, colour in ((loss, blue), (loss, orange), (scores, orange), (rate, blue)):
        assert (panel == colour).all(axis=2).sum() > 20


def test_the_loss_is_smoothed_without_a_lag():
    assert smooth([n + (-1) ** n for n in range(200)])[50:53] == pytest.approx(
        [50, 51, 52], abs=0.1
    )


def test_a_checkpoint_does_not_wait_for_a_plot(tiny, tmp_path):
    hang = partial(
        faults.hang_at, "deepspeech_app.tracking.plots:draw_curves", 1, tmp_path / "hung"
    )
    stop = partial(faults.signal_at, faults.STEP, 25, signal.SIGTERM)
    run(*tiny, hooks=[faults.plot_at_every_validation, hang, stop], code=143)
    assert (tmp_path / "hung").exists()
    assert runs.newest("run")["position"]["step"] == 25


@pytest.fixture
def visdom():
    port = free_port()
    # Not `python -m visdom.server`, which first downloads scripts from other hosts.
    command = [sys.executable, "-c", "from visdom.server.run_server import main; main()"]
    Path("envs").mkdir()
    with subprocess.Popen(
        [*command, "-port", str(port), "-bind_local", "-env_path", "envs"]
    ) as server:
        try:
            wait_until(lambda: is_listening(port))
            server.url = f"http://127.0.0.1:{port}"
            yield server
        finally:
            server.kill()


def plotting(url):
    return ["visualization.visdom=true", f"visualization.visdom_server={url}"]


@pytest.mark.slow
def test_visdom_shows_one_curve_after_a_kill(tiny, visdom):
    command = [*tiny, *plotting(visdom.url), "visualization.id=mine"]
    run(*command, hooks=[partial(faults.slow_steps, 0.15), *KILL["hooks"]], code=-9)

    def traces(window):
        question = json.dumps({"win": window, "eid": "mine"}).encode()
        with urllib.request.urlopen(f"{visdom.url}/win_data", question) as reply:
            return {each["name"]: each for each in json.load(reply)["content"]["data"]}

    assert traces("loss")["train"]["x"]  # drawn while it trained
    assert "Visdom" not in run(*command).err
    assert traces("loss")["train"]["x"] == [row["step"] for row in runs.events("run", "step")]
    for name in ("loss", "wer", "cer"):
        expected = [row[name] for row in runs.events("run", "validation")]
        assert traces(name)["validation"]["y"] == expected


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
@pytest.mark.slow
def test_a_dead_or_frozen_visdom_costs_one_warning(tiny, visdom, number):
    visdom.send_signal(number)
    done = run(*tiny, *plotting(visdom.url), hooks=[partial(faults.slow_steps, 0.1)])
    said = done.err.replace(
        "Warning: Its transcripts are still empty", ""
    )  # true of so short a run
    assert said.count("Warning") == said.count("Visdom") == 1
