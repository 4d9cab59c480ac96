"""Store a tiny checkpoint of the current format version: python -m tests.release.record

All later code is tested against it.
"""

import os
import shutil
import tempfile
from pathlib import Path

import numpy as np

import deepspeech_app
from deepspeech_app.checkpoint.format import FORMAT_VERSION
from tests.release import observe
from tests.support import faults, runs
from tests.support.encoders import save_encoder
from tests.support.processes import run

COMMAND = "model.hidden_size=2 model.hidden_layers=2 model.conv_channels=[1,1] "
COMMAND += "data.spect.mel_bands=8 data.max_clips=4"


def main():
    target = observe.FIXTURES / f"version_{FORMAT_VERSION}"
    shutil.rmtree(target, ignore_errors=True)
    target.mkdir()
    run("train", *COMMAND.split(), "training.max_steps=2", "checkpointing.save_folder=run")
    shutil.copy(runs.checkpoints("run")[-1], target)
    (target / "command.txt").write_text(f"{COMMAND}\n")
    np.save(target / "log_probs.npy", deepspeech_app.load(target).log_probs(observe.CLIP))
    record_frozen_encoder(target / "frozen_encoder")


def record_frozen_encoder(target):
    """A checkpoint of the default head, with the file of frozen weights that it needs."""
    target.mkdir()
    save_encoder("whisper", Path("encoder"))
    keys = "model=pretrained model.encoder=encoder model.hidden_size=2 model.hidden_layers=1 "
    keys += "model.encoder_layers=[1] data.max_clips=4 training.epochs=2 "
    keys += "checkpointing.save_folder=frozen"
    run("train", *keys.split(), hooks=[faults.stop_at(faults.STEP, 1)], code=143)
    checkpoint = shutil.copy(runs.checkpoints("frozen")[-1], target)
    shutil.copy(*Path("frozen").glob("deepspeech_frozen_*"), target)
    np.save(target / "log_probs.npy", deepspeech_app.load(checkpoint).log_probs(observe.CLIP))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        main()
