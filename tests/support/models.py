"""Small recognisers with random weights."""

import torch

from deepspeech_app.config.decoding import LmConfig
from deepspeech_app.config.model import SpectConfig
from deepspeech_app.decoding.decoder import build_decoder
from deepspeech_app.inference.recogniser import Recogniser
from deepspeech_app.models.deepspeech.network import DeepSpeech
from deepspeech_app.tasks import TASKS
from deepspeech_app.text.alphabet import Alphabet

ALPHABET = Alphabet(("", "a", "b", " "))


def random_recogniser(cls, spect=None, **options):
    torch.manual_seed(0)
    model = DeepSpeech(
        cls(**{"hidden_size": 16, "hidden_layers": 2} | options), spect or SpectConfig(), 4
    )
    return Recogniser(
        model.eval(),
        build_decoder(Alphabet(("", "a", "b", "c")), 0.03, LmConfig()),
        4,
        TASKS["speech"],
    )
