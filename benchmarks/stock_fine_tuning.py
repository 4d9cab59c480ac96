"""The baseline for `few_hours`: stock transformers fine-tuning of a Whisper encoder with CTC.

Usage: python -m benchmarks.stock_fine_tuning TRAIN TEST --minutes 45 [--encoder NAME] [--rate R]

All of the encoder and a linear layer are trained with AdamW, on a schedule that ends when the time
is up. The encoder's position table is cut to each batch: padding every clip to 30 s, as
transformers asks, would leave a CPU time for very few steps. It prints greedy scores.
"""

import argparse
import itertools
import time

import numpy as np
import torch
import transformers
from torch.nn import functional

from deepspeech_app.audio.decode import read_audio
from deepspeech_app.ctc.metrics import score_text
from deepspeech_app.data.clips import load_clips
from deepspeech_app.data.plan import BatchBudget, plan, sorted_batches
from deepspeech_app.models.processor import tune_cpu

RATE = 16_000


class WhisperCtc(torch.nn.Module):
    def __init__(self, name: str, labels: int) -> None:
        super().__init__()
        self.extractor = transformers.WhisperFeatureExtractor.from_pretrained(name)
        self.encoder = transformers.WhisperModel.from_pretrained(name, dtype="float32").encoder
        self.positions = self.encoder.embed_positions.weight.detach()
        self.output = torch.nn.Linear(self.encoder.config.d_model, labels)

    def forward(self, clips: list[np.ndarray]) -> tuple[torch.Tensor, torch.Tensor]:
        lengths = torch.tensor([len(clip) // 320 + 1 for clip in clips])
        frames = int(lengths.max())
        options = {"sampling_rate": RATE, "max_length": 320 * frames, "return_tensors": "pt"}
        self.encoder.config.max_source_positions = frames
        self.encoder.embed_positions = torch.nn.Embedding.from_pretrained(self.positions[:frames])
        hidden = self.encoder(self.extractor(clips, **options).input_features).last_hidden_state
        return self.output(hidden).log_softmax(-1), lengths


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train")
    parser.add_argument("test")
    parser.add_argument("--minutes", type=float, required=True)
    parser.add_argument("--encoder", default="openai/whisper-small")
    parser.add_argument("--rate", type=float, default=1.5e-4)
    options = parser.parse_args()
    tune_cpu(None)
    torch.manual_seed(0)
    train, test = (load_clips([path]) for path in (options.train, options.test))
    labels = ["", *sorted(set("".join(train.texts)))]
    model = WhisperCtc(options.encoder, len(labels)).train()
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    epochs = (plan(train.durations, 0, epoch, BatchBudget(16)) for epoch in itertools.count(1))
    # Processor time, so that other work on the machine does not count against the baseline.
    start, seen, seconds = time.process_time(), 0.0, 60 * options.minutes * torch.get_num_threads()
    for [rows] in itertools.chain.from_iterable(epochs):
        if (done := (time.process_time() - start) / seconds) >= 1:
            break
        optimizer.param_groups[0]["lr"] = options.rate * min(done / 0.1, (1 - done) / 0.9)
        log_probs, lengths = model([read_audio(train.clip(row), RATE) for row in rows])
        targets = [[labels.index(letter) for letter in train.texts[row]] for row in rows]
        flat, sizes = torch.tensor([*itertools.chain(*targets)]), torch.tensor([*map(len, targets)])
        optimizer.zero_grad()
        functional.ctc_loss(
            log_probs.transpose(0, 1), flat, lengths, sizes, zero_infinity=True
        ).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        seen += train.durations[rows].sum()

    model.eval()
    pairs = []
    for rows in sorted_batches(test.durations, BatchBudget(30)):
        with torch.no_grad():
            log_probs, lengths = model([read_audio(test.clip(row), RATE) for row in rows])
        for row, path, length in zip(rows, log_probs.argmax(-1), lengths, strict=True):
            text = "".join(labels[label] for label in path[:length].unique_consecutive())
            pairs.append((test.texts[row], " ".join(text.split())))
    scores = score_text(pairs)
    print(f"{seen / 3600:.2f} h of audio seen: WER {scores['wer']:.2f}%, CER {scores['cer']:.2f}%")


if __name__ == "__main__":
    main()
