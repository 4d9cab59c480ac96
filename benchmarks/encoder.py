"""How near a w2v-BERT or Whisper encoder comes to this processor's matrix rate, frozen and trained.

Usage: python -m benchmarks.encoder [ENCODER]
Each repeat times a large product of the same type too, since a shared machine's speed drifts.
"""

import argparse
from collections.abc import Callable
from functools import partial
from statistics import median

import torch

from benchmarks.measure import timed
from deepspeech_app.config.model import PretrainedConfig, SpectConfig
from deepspeech_app.models.device import has_fast_bf16
from deepspeech_app.models.pretrained.network import Pretrained
from deepspeech_app.models.processor import tune_cpu

RATE = 16_000
SIZE = 2048
BATCH_SECONDS = 12
LAYERS = 4  # their weights are far larger than any processor's cache, as the whole encoder's are


def operations(model: Pretrained, samples: int) -> float:
    """Of one clip's forward pass: the matrices and convolutions, and attention."""
    encoder = model.encoder
    frames = model.output_frames(samples)
    weights = sum(p.numel() for p in encoder.parameters() if p.dim() > 1)
    return 2 * frames * (weights + 2 * frames * encoder.width * len(encoder.layers))


def report(name: str, work: Callable[[], object], total: float, bf16: bool) -> None:
    square = torch.randn(SIZE, SIZE, dtype=torch.bfloat16 if bf16 else torch.float32)
    work()
    times = [(timed(work), timed(lambda: square @ square)) for _ in range(5)]
    share = median(total / ours / (2 * SIZE**3 / product) for ours, product in times)
    speed = BATCH_SECONDS / median(ours for ours, _ in times)
    print(f"{name}: {speed:.1f} audio s/s, {share:.0%} of the matrix rate", flush=True)


def train(model: Pretrained, clips: torch.Tensor, lengths: torch.Tensor) -> None:
    model.zero_grad()
    model.encode(clips, lengths).square().mean().backward()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("encoder", nargs="?", default="facebook/w2v-bert-2.0")
    name = parser.parse_args().encoder
    tune_cpu(None)
    for bf16 in (False, True)[: 1 + has_fast_bf16(torch.device("cpu"))]:
        for frozen in (True, False):
            config = PretrainedConfig(
                name, frozen, encoder_layers=[LAYERS], allow_bf16=bf16, cache_gb=0
            )
            (model := Pretrained(config, SpectConfig(), 30)).start_training()
            for seconds in (3, 12):
                clips = 0.1 * torch.randn(BATCH_SECONDS // seconds, seconds * RATE)
                lengths = torch.full([len(clips)], seconds * RATE)
                work = partial(model.encode if frozen else partial(train, model), clips, lengths)
                total = len(clips) * operations(model, seconds * RATE) * (1 if frozen else 3)
                kind = f"{'bf16' if bf16 else 'fp32'}, {'frozen' if frozen else 'trained'}"
                report(f"{kind}, {seconds} s clips", work, total, bf16)


if __name__ == "__main__":
    main()
