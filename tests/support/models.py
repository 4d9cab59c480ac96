"""Small recognisers with random weights."""

import torch

from deepspeech_app.config.decoding import LmConfig
from deepspeech_app.config.model import SpectConfig
from deepspeech_app.inference.decoder import make_decoder
from deepspeech_app.inference.recogniser import Recogniser
from deepspeech_app.model.network import DeepSpeech
from deepspeech_app.text.alphabet import Alphabet

ALPHABET = Alphabet(("", "a", "b", " "))


def random_recogniser(cls, spect=None, **options):
    torch.manual_seed(0)
    model = DeepSpeech(cls(hidden_size=16, hidden_layers=2, **options), spect or SpectConfig(), 4)
    return Recogniser(
        model.eval(), make_decoder(Alphabet(("", "a", "b", "c")), 0.03, LmConfig()), clip_seconds=4
    )
