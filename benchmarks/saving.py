"""How long saving the classic model with its Adam state holds training up.

Usage: python -m benchmarks.saving [FOLDER]   (a folder on the disk to measure; default: runs)
"""

import os
import sys
import tempfile
from contextlib import closing
from pathlib import Path
from statistics import median

import torch

from benchmarks.measure import compose, timed
from deepspeech_app.checkpoint.finding import open_run_folder
from deepspeech_app.config.identity import RunNames
from deepspeech_app.models.processor import tune_cpu
from deepspeech_app.training.build import build_run
from deepspeech_app.training.ranks import Ranks
from deepspeech_app.training.run_files import RunFiles
from deepspeech_app.training.saving import Checkpoints
from deepspeech_app.training.step import train_step

REPEATS = 5


def main(folder: str) -> None:
    config = compose(
        "+experiment=classic", "data.batch_size=1", f"checkpointing.save_folder={folder}"
    )
    tune_cpu(None)
    run = build_run(config, None, Ranks(torch.device("cpu")), {})
    state = run.state

    def plain_save() -> None:
        with Path(folder, "plain.pth").open("wb") as file:
            torch.save([state.model.state_dict(), state.optimizer.state_dict()], file)
            file.flush()
            os.fsync(file.fileno())

    ours, plain = [], []
    with (
        open_run_folder(config.checkpointing, RunNames("", ""), False, 0) as run_folder,
        closing(Checkpoints(run, RunFiles(run, run_folder, {}, is_saved=False))) as checkpoints,
        closing(run.loader.steps(state.position)) as steps,
    ):
        for _ in range(REPEATS):
            train_step(run, next(steps))
            ours.append(timed(checkpoints.save_after_validation))
            checkpoints.finish(None)
            Path(folder, "plain.pth").unlink(missing_ok=True)
            plain.append(timed(plain_save))
    size = sum(parameter.numel() for parameter in state.model.parameters())
    print(f"{size / 1e6:.1f} M parameters; torch.save and sync: {median(plain):.2f} s")
    for name, seconds in (("first save", ours[0]), ("later saves", median(ours[1:]))):
        print(f"{name}: training waits {seconds:.2f} s, {seconds / median(plain):.0%} of that")


if __name__ == "__main__":
    parent = Path(sys.argv[1] if len(sys.argv) > 1 else "runs")
    parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=parent) as temporary:
        main(temporary)
