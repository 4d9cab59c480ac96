"""Greedy WER and CER on clips that are changed as real recordings are.

Usage: python -m benchmarks.robustness MODEL [MANIFEST]   (default: the demo's held-out clips)
"""

import argparse

import numpy as np

import deepspeech_app
from deepspeech_app.audio.samples import resample
from deepspeech_app.corpora import DEMO
from deepspeech_app.ctc.metrics import score_text

HISS = 0.003  # standard deviation: 50 dB below full scale


def conditions(clips, rate):
    """Each condition's pairs of samples and reference."""
    rng = np.random.default_rng(0)

    def hiss():
        return rng.normal(0, HISS, rate).astype(np.float32)

    fours = [clips[first : first + 4] for first in range(0, len(clips), 4)]
    return {
        "plain": clips,
        "1 s of silence on each side": [(np.pad(x, rate), text) for x, text in clips],
        "1 s of hiss on each side": [(np.concatenate([hiss(), x, hiss()]), t) for x, t in clips],
        "four clips joined": [
            (np.concatenate([x for x, _ in four]), " ".join(t for _, t in four)) for four in fours
        ],
        "8 kHz": [(resample(resample(x, rate, 8000), 8000, rate), text) for x, text in clips],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("manifest", nargs="?", default=str(DEMO / "val.jsonl"))
    parser.add_argument("--every", type=int, default=1, help="use only every Nth clip")
    options = parser.parse_args()
    recogniser = deepspeech_app.load(options.model, decoder_type="greedy")
    listed = recogniser.test_clips(options.manifest)[:: options.every]
    normalise = recogniser.decoder.alphabet.normalise
    clips = [(recogniser.read_test_clip(clip), normalise(clip.text)) for clip in listed]
    for name, pairs in conditions(clips, recogniser.sample_rate).items():
        scores = score_text((text, recogniser.transcribe(x).text) for x, text in pairs)
        print(f"{name}: WER {scores['wer']:.2f}%, CER {scores['cer']:.2f}%", flush=True)


if __name__ == "__main__":
    main()
