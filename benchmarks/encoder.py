"""How near a Whisper encoder comes to this processor's matrix rate, frozen and trained.

Usage: python -m benchmarks.encoder [ENCODER]
Each repeat times a large fp32 product too, since a shared machine's speed drifts.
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

RATE, SIZE, BATCH_SECONDS = 16_000, 2048, 24


def operations(model: Pretrained, samples: int) -> float:
    """Of one clip's forward pass: the convolutions, the layers' matrices, and attention."""
    encoder, frames = model.encoder, model.output_frames(samples)
    weights = sum(p.numel() for p in encoder.layers.parameters() if p.dim() == 2)
    weights += 2 * encoder.conv1.weight.numel() + encoder.conv2.weight.numel()
    return 2 * frames * (weights + 2 * frames * encoder.settings.d_model * len(encoder.layers))


def report(name: str, work: Callable[[], object], total: float, audio_seconds: int) -> None:
    square = torch.randn(SIZE, SIZE)
    work()
    times = [(timed(work), timed(lambda: square @ square)) for _ in range(5)]
    share = median(total / ours / (2 * SIZE**3 / product) for ours, product in times)
    speed = audio_seconds / median(ours for ours, _ in times)
    print(f"{name}: {speed:.1f} audio s/s, {share:.0%} of the fp32 matrix rate", flush=True)


def train(model: Pretrained, clips: torch.Tensor, lengths: torch.Tensor) -> None:
    model.zero_grad()
    model.encode(clips, lengths).square().mean().backward()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("encoder", nargs="?", default="openai/whisper-small")
    name = parser.parse_args().encoder
    tune_cpu(None)
    for bf16 in (False, True)[: 1 + has_fast_bf16(torch.device("cpu"))]:
        for frozen in (True, False):
            config = PretrainedConfig(name, frozen, allow_bf16=bf16, cache_gb=0)
            (model := Pretrained(config, SpectConfig(), 30)).start_training()
            for seconds in (3, 12):
                clips = 0.1 * torch.randn(BATCH_SECONDS // seconds, seconds * RATE)
                lengths = torch.full([len(clips)], seconds * RATE)
                work = partial(model.encode if frozen else partial(train, model), clips, lengths)
                total = len(clips) * operations(model, seconds * RATE) * (1 if frozen else 3)
                kind = f"{'bf16' if bf16 else 'fp32'}, {'frozen' if frozen else 'trained'}"
                report(f"{kind}, {seconds} s clips", work, total, BATCH_SECONDS)


if __name__ == "__main__":
    main()
