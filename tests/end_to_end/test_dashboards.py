import json
import shutil
import signal
import subprocess
import sys
import urllib.request
from functools import partial
from pathlib import Path

import pytest
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.support import faults, runs
from tests.support.gcs import BUCKET
from tests.support.loopback import free_port, is_listening, wait_until
from tests.support.processes import run

KILL = {"hooks": [partial(faults.signal_at, faults.STEP, 17)], "code": -9}


def read_events(folder):
    """Every point as it stands in the files, with none purged."""
    everything = dict.fromkeys(["scalars", "images", "audio", "histograms", "tensors"], 0)
    return EventAccumulator(str(folder), everything, purge_orphaned_data=False).Reload()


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
    assert [clip.sample_rate for clip in events.Audio("sample_1/audio")] == [16_000]
    assert [image.height for image in events.Images("sample_1/spectrogram")] == [64]
    assert (
        b"model.hidden_size" in events.PluginTagToContent("hparams")["_hparams_/session_start_info"]
    )


def test_tensorboard_is_whole_on_a_new_machine(tiny, cloud):
    command = [*tiny, "checkpointing=gcs", f"checkpointing.gcs_bucket={BUCKET}"]
    command += [f"checkpointing.gcs_save_folder={cloud.folder}", "visualization.tensorboard=true"]
    command += ["visualization.log_dir=logs", "visualization.id=mine"]
    run(*command, hooks=[partial(faults.signal_at, faults.STEP, 17, 15)], code=143)
    shutil.rmtree("run")
    shutil.rmtree("logs")
    run(*command)
    assert_unbroken(read_events("logs/mine"), "run")


def test_a_run_leaves_a_picture_of_its_curves(uninterrupted):
    colours = {colour for _, colour in Image.open(uninterrupted() / "curves.png").getcolors(9999)}
    assert {(0x2A, 0x6F, 0xB0), (0xD9, 0x71, 0x1A)} <= colours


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
def test_a_dead_or_frozen_visdom_costs_one_warning(tiny, visdom, number):
    visdom.send_signal(number)
    done = run(*tiny, *plotting(visdom.url), hooks=[partial(faults.slow_steps, 0.1)])
    said = done.err.replace("Warning: It writes nothing yet", "")  # true of so short a run
    assert said.count("Warning") == said.count("Visdom") == 1
