"""A language of tones, and a model that hears it without training. Every true time is known."""

from pathlib import Path

import numpy as np
import soundfile
import torch
from torch import nn

from deepspeech_app.config.model import BidirectionalConfig, SpectConfig
from deepspeech_app.decoding.decoder import build_decoder
from deepspeech_app.inference import recogniser
from deepspeech_app.models.base import AcousticModel, ModelOutput
from deepspeech_app.tasks import TASKS
from deepspeech_app.text.alphabet import Alphabet

RATE, FRAME, LETTERS = 16_000, 320, "abcdefghijkl"
ALPHABET = Alphabet(("", " ", *LETTERS))
BINS = [4 + 5 * number for number in range(len(LETTERS) + 1)]  # the space has a tone too


class ToneModel(AcousticModel):
    """Like a trained model, it writes no space at a clip's ends, and none for a pause."""

    def __init__(self):
        super().__init__(BidirectionalConfig(), SpectConfig(), FRAME)
        self.output = nn.Linear(1, 1, bias=False)
        nn.init.ones_(self.output.weight)
        self.heard = 0  # samples

    def output_frames(self, samples):
        return samples // FRAME

    def forward(self, waveforms, lengths, masks=None):
        self.heard += int(lengths.sum())
        waveforms = nn.functional.pad(waveforms, (0, FRAME))
        strengths = torch.fft.rfft(waveforms.unfold(1, FRAME, FRAME)).abs()[..., BINS] / 4
        blank = torch.full_like(strengths[..., :1], 6)
        return ModelOutput(torch.cat([blank, strengths], dim=2), self.output_frames(lengths))


def tone_recogniser(address="", device=None, lm=None, half=False, language=None):
    decoder = build_decoder(ALPHABET, FRAME / RATE, lm or recogniser.LmConfig())
    return recogniser.Recogniser(ToneModel(), decoder, 4.0, TASKS["speech"])


def install():
    """A hook: every model path now gives the tone model."""
    recogniser.load_recogniser = tone_recogniser


def say(text):
    """Each character is a tone of two frames, and then a frame of a hum that is no label."""
    times, parts = np.arange(FRAME) / FRAME, []
    for character in text:
        tone, hum = (
            np.sin(2 * np.pi * n * times) for n in (BINS[f" {LETTERS}".index(character)], 6)
        )
        parts += [tone, tone, hum]
    signal = np.concatenate(parts)
    swell = 1 + 0.5 * np.sin(20 * np.arange(len(signal)) / RATE)  # as syllables do
    return (0.6 * swell * signal).astype(np.float32)


def sentences(count, seed=0, words=(3, 8)):
    rng = np.random.default_rng(seed)

    def word():
        return "".join(rng.choice(list(LETTERS), rng.integers(2, 7)))

    return [" ".join(word() for _ in range(rng.integers(*words))) for _ in range(count)]


def record(path, texts, pause=1.0):
    """Returns the start and the end of each text, in seconds."""
    silence = np.zeros(round(pause * RATE / FRAME) * FRAME, np.float32)
    parts = [part for text in texts for part in (silence, say(text))] + [silence]
    signal = np.concatenate(parts)
    soundfile.write(path, signal + np.random.default_rng(0).normal(0, 1e-3, len(signal)), RATE)
    return (np.cumsum([len(part) for part in parts[:-1]]) / RATE).reshape(-1, 2)


def archive(*names, count=4):
    """Recordings with their texts beside them."""
    for seed, name in enumerate(names):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        record(name, texts := sentences(count, seed))
        Path(name).with_suffix(".txt").write_text("\n".join(texts))
