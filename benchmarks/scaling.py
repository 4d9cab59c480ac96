"""How training copes with its data: waiting, padding, long clips, and a huge manifest.

Usage: python -m benchmarks.scaling [--manifest data/an4/train.jsonl] [--noise FOLDER]
"""

import argparse
import os
import tempfile
import time
from contextlib import closing
from pathlib import Path

import torch

from benchmarks.measure import compose, in_new_process, peak_gigabytes, time_to_first_step, timed
from deepspeech_app.corpora import DEMO
from deepspeech_app.data.clips import load_clips
from deepspeech_app.models.deepspeech.network import DeepSpeech
from deepspeech_app.models.processor import tune_cpu
from deepspeech_app.training.build import build_run
from deepspeech_app.training.ranks import join_ranks
from deepspeech_app.training.step import train_step
from tests.support.runs import write_lines

ROWS = 1_000_000


def waiting_and_padding(manifest: str, noise: str) -> str:
    tune_cpu(None)
    data = f"data.train_manifest={manifest}", f"data.augmentation.noise_dir={noise}"
    config = compose(*data, "data.num_workers=1")  # auto may wait for data on purpose
    run = build_run(config, None, join_ranks(config.training), {})
    waited = working = real = padded = audio = 0.0
    with closing(run.loader.steps(run.state.position)) as steps:
        while run.state.position.epoch < 1:
            start = time.perf_counter()
            step = next(steps)
            waited += time.perf_counter() - start
            working += timed(lambda step=step: train_step(run, step))
            real += step.batches[0].lengths.sum().item()
            padded += step.batches[0].signals.numel()
            audio += step.audio_seconds
    total = waited + working
    return (
        f"{audio / total:.0f} audio s/s, waits {waited / total:.1%}, pads {1 - real / padded:.1%}"
    )


def one_length(seconds: int) -> tuple[float, float]:
    """Time and added memory for the default network's two passes, without CTC."""
    tune_cpu(None)
    config = compose()
    model = DeepSpeech(config.model, config.data.spect, 29)

    def passes(samples: int) -> None:
        model(torch.randn(4, samples), torch.full([4], samples)).logits.sum().backward()

    passes(1600)
    before = peak_gigabytes()
    return min(timed(lambda: passes(16_000 * seconds)) for _ in range(3)), peak_gigabytes() - before


def huge_manifest(source: str, folder: Path) -> str:
    """The source's rows over and over, as segments that start a little later each time."""
    found = load_clips([source])
    rows = (divmod(number, len(found)) for number in range(ROWS))
    entries = (
        {
            "audio_filepath": os.path.abspath(found.paths[row]),
            "text": found.texts[row],
            "offset": turn / 10_000,
            "duration": round(found.durations[row] - turn / 10_000, 4),
        }
        for turn, row in rows
    )
    write_lines(folder / "huge.jsonl", entries)
    return time_to_first_step(folder / "run", f"data.train_manifest={folder}/huge.jsonl")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--manifest", default="data/an4/train.jsonl")
    parser.add_argument("--noise", default=str(DEMO / "clips"))
    options = parser.parse_args()
    print("Default model:", in_new_process(waiting_and_padding, options.manifest, options.noise))
    for seconds in (10, 100):
        print(
            "4 clips of {} s: {:.2f} s, {:.2f} GB".format(
                seconds, *in_new_process(one_length, seconds)
            )
        )
    with tempfile.TemporaryDirectory() as folder:
        print(f"{ROWS:,} rows:", huge_manifest(options.manifest, Path(folder)))


if __name__ == "__main__":
    main()
