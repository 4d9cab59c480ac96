import json
import os
from pathlib import Path

import numpy as np
import pytest
import torch

import deepspeech_app
from deepspeech_app.checkpoint.loading import load_checkpoint
from deepspeech_app.checkpoint.restoring import restore_model
from deepspeech_app.checkpoint.safe_pickle import load_safely
from tests.support import runs
from tests.support.processes import run

FILES = ["v2_bidirectional_lstm.pth", "v2_unidirectional_gru.pth", "v3_bidirectional_lstm.ckpt"]


@pytest.mark.parametrize("name", FILES)
def test_transcripts_and_probabilities_are_the_predecessors(real_data, name):
    path = real_data / "legacy" / name
    recogniser, recorded = (
        deepspeech_app.load(path),
        np.load(path.with_suffix(".probabilities.npz")),
    )
    for clip, text in json.loads(path.with_suffix(".transcripts.json").read_text()).items():
        assert recogniser.transcribe(real_data / clip).text == text
        probabilities = recogniser.log_probs(real_data / clip).exp()
        np.testing.assert_allclose(probabilities, recorded[Path(clip).stem], atol=1e-3)


@pytest.mark.slow
def test_the_classic_recipe_builds_the_network_of_those_files(real_data, tiny):
    origin = f"checkpointing.continue_from={real_data}/legacy/{FILES[0]}"
    stored = load_checkpoint(f"{real_data}/legacy/{FILES[0]}")["model"]
    sizes = [f"model.{key}={stored[key]}" for key in ("hidden_size", "hidden_layers")]
    run(
        *tiny[:3],
        "+experiment=classic",
        *sizes,
        origin,
        "data.batch_size=1",
        "training.max_steps=1",
    )


@pytest.mark.parametrize(("name", "finetune"), [(FILES[1], False), (FILES[2], True)])
def test_training_goes_on_at_their_epoch_or_fine_tunes(real_data, tiny, name, finetune):
    command = [word for word in tiny if not word.startswith("model.")]
    command += [f"checkpointing.continue_from={real_data}/legacy/{name}", "training.max_steps=1"]
    run(*command, f"training.finetune={finetune}")
    assert runs.events("run", "step")[0]["epoch"] == (1 if finetune else 2)


def test_older_files_with_no_zip_and_a_plain_audio_conf_open_with_their_optimizer(real_data):
    with (real_data / "legacy" / FILES[0]).open("rb") as file:
        package = load_safely(file, "")
    conf = {"sample_rate": 16_000, "window_size": 0.02, "window_stride": 0.01, "window": "hamming"}
    older = {"audio_conf": conf, "labels": "".join(package["labels"])}
    older["state_dict"] = dict(package["state_dict"])
    weights = [t for name, t in older["state_dict"].items() if "weight" in name or "bias" in name]
    moments = {id(t): {"step": 7, "exp_avg": t, "exp_avg_sq": t * t} for t in weights}
    older["optim_dict"] = {"state": moments, "param_groups": [{"params": list(moments)}]}
    torch.save(older, "old.pth", _use_new_zipfile_serialization=False)
    clip = real_data / "an4/wav/an4_clstk/fash/an253-fash-b.wav"
    assert deepspeech_app.load("old.pth").transcribe(clip).text == "GO"
    contents = load_checkpoint("old.pth")
    for name, weight in restore_model(contents).named_parameters():
        assert contents["optimizer"][name]["exp_avg"].equal(weight)


class Trap:
    def __reduce__(self):
        return os.mkdir, ("sprung",)


@pytest.mark.parametrize("zipped", [True, False])
def test_nothing_in_a_pickle_is_run(zipped):
    torch.save({"audio_conf": Trap()}, "trap.pth", _use_new_zipfile_serialization=zipped)
    with pytest.raises(deepspeech_app.UserError, match="neither"):
        deepspeech_app.load("trap.pth")
    assert not Path("sprung").exists()
