"""The part of a checkpoint that makes a recogniser: network, features, labels and weights."""

from deepspeech_app.checkpoint.format import Contents
from deepspeech_app.config.fields import from_plain, to_plain
from deepspeech_app.config.model import MODELS, ModelConfig, SpectConfig
from deepspeech_app.model.network import DeepSpeech
from deepspeech_app.text.alphabet import Alphabet


def describe_model(model: DeepSpeech, alphabet: Alphabet) -> Contents:
    """All but the `state_dict`."""
    return {
        "model": to_plain(model.config),
        "spect": to_plain(model.spect),
        "labels": list(alphabet.labels),
    }


def stored_network(contents: Contents) -> tuple[ModelConfig, SpectConfig]:
    model = from_plain(MODELS[contents["model"]["kind"]], contents["model"])
    return model, from_plain(SpectConfig, contents["spect"])


def stored_alphabet(contents: Contents) -> Alphabet:
    return Alphabet(tuple(contents["labels"]))


def restore_model(contents: Contents) -> DeepSpeech:
    model = DeepSpeech(*stored_network(contents), len(contents["labels"]))
    model.load_state_dict(contents["state_dict"])
    return model
