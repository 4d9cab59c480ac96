"""Training speed from file to optimizer step: ours, two stock forms, and the arithmetic's limit.

Usage: python -m benchmarks.throughput [--an4 MANIFEST] [--librispeech MANIFEST] [OVERRIDE ...]
It uses a GPU if there is one; add training.device=cpu to stay on the CPU.
"""

import argparse
import random
import tempfile
from contextlib import closing
from pathlib import Path

import torch

from benchmarks.measure import compose, in_new_process, peak_gigabytes, timed
from benchmarks.stock import StockNetwork, StockTrainer
from deepspeech_app.data.clips import load_clips
from deepspeech_app.data.loader import Step
from deepspeech_app.models.deepspeech.network import DeepSpeech
from deepspeech_app.models.device import set_deterministic
from deepspeech_app.models.features import strided
from deepspeech_app.models.processor import tune_cpu
from deepspeech_app.training.build import build_run
from deepspeech_app.training.ranks import join_ranks
from deepspeech_app.training.step import train_step
from tests.support.runs import write_lines

BATCH = 8
MIDDLE = ["model.hidden_size=512", "model.hidden_layers=3"]


def measure(contender: str, overrides: list[str]) -> tuple[float, float]:
    """Audio seconds a second in the second epoch, once the heap has grown; and peak memory."""
    config = compose(*overrides)
    if contender != "baseline":  # the fastest stock form gets our process settings too
        tune_cpu(config.training.threads)
    elif config.training.threads:
        torch.set_num_threads(config.training.threads)
    run = build_run(config, None, join_ranks(config.training), {})
    device = run.ranks.device
    if contender != "ours":
        labels, packed = len(run.data.alphabet), contender == "baseline"
        model = StockNetwork(config.model, config.data.spect, labels, packed)
        stock = StockTrainer(model, run.config, device, fused=not packed)
        set_deterministic(device, False)
        del run.state.model, run.state.optimizer

    def take(step: Step) -> None:
        if contender == "ours":
            train_step(run, step)
        else:
            stock.prepare(step.batches[0])()

    with closing(run.loader.steps(run.state.position)) as steps:
        epoch = range(len(run.data.train.durations) // BATCH)
        _, seconds = (sum(timed(lambda: take(next(steps))) for _ in epoch) for _ in range(2))
    audio = run.data.train.durations.sum()
    memory = torch.cuda.max_memory_allocated() / 1e9 if device.type == "cuda" else peak_gigabytes()
    return audio / seconds, memory


def limit(overrides: list[str]) -> float:
    """The network's products, done directly, at the rate of one large matrix product."""
    config = compose(*overrides)
    tune_cpu(config.training.threads)
    device, spect = join_ranks(config.training).device, config.data.spect
    square = torch.randn(2048, 2048, device=device)
    square = square.half() if device.type == "cuda" else square
    rate = 2 * 2048**3 / min(timed(lambda: (square @ square)[0, 0].item()) for _ in range(8))
    model, operations = DeepSpeech(config.model, spect, 29), 0.0
    frames, bands = 1 / spect.window_stride, spect.bands
    for number, block in enumerate(model.convs):
        frames, bands = frames / block.conv.stride[1], strided(bands, block.conv.stride[0])
        passes = 3 if number else 2  # forward, and two gradients; the features need none
        operations += 2 * passes * frames * bands * block.conv.weight.numel()
    operations += 6 * frames * sum(p.numel() for p in model.rnns.parameters() if p.dim() == 2)
    return rate / operations


def sample(manifest: str, shortest: float, longest: float, steps: int, path: Path) -> str:
    """That many batches of clips within those lengths."""
    found = load_clips([manifest])
    rows = [row for row, seconds in enumerate(found.durations) if shortest <= seconds <= longest]
    rows = random.Random(0).sample(rows, steps * BATCH)
    entries = [
        {"audio_filepath": str(Path(found.paths[row]).absolute()), "text": found.texts[row]}
        for row in rows
    ]
    write_lines(path, entries)
    return f"data.train_manifest={path}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--an4", default="data/an4/train.jsonl")
    parser.add_argument("--librispeech", default="data/librispeech/train.jsonl")
    parser.add_argument("--steps", type=int, default=1, help="of long clips; AN4 gets 3 times more")
    parser.add_argument("--only", default="", help="Only the networks whose name has this text.")
    options, more = parser.parse_known_args()
    common = ["+experiment=classic", f"data.batch_size={BATCH}", "data.validate_on_train=true"]
    with tempfile.TemporaryDirectory() as folder:
        an4 = sample(options.an4, 2, 3.5, 3 * options.steps, Path(folder, "an4.jsonl"))
        long = sample(options.librispeech, 11, 13, options.steps, Path(folder, "long.jsonl"))
        for name, work in {
            "5x1024 LSTM, AN4": [an4],
            "3x512 LSTM, 12 s clips": [long, *MIDDLE],
            "3x512 GRU, 12 s clips": [long, *MIDDLE, "model.rnn_type=gru"],
        }.items():
            if options.only not in name:
                continue
            overrides = common + work + more
            ours, memory = in_new_process(measure, "ours", overrides)
            print(f"{name}\n  ours     {ours:6.1f} audio s/s  {memory:4.1f} GB")
            for other in ("baseline", "padded"):
                speed, memory = in_new_process(measure, other, overrides)
                ratio = f"ours is {ours / speed:.1f}x"
                print(f"  {other:8} {speed:6.1f} audio s/s  {memory:4.1f} GB  {ratio}", flush=True)
            most = in_new_process(limit, overrides)
            print(f"  limit    {most:6.1f} audio s/s           ours is {ours / most:.0%}")


if __name__ == "__main__":
    main()
