"""The part of a checkpoint that makes a recogniser: network, features, labels and weights."""

from typing import Any

from deepspeech_app.config.fields import from_plain, to_plain
from deepspeech_app.config.model import MODELS, ModelConfig, SpectConfig
from deepspeech_app.config.text import TextConfig
from deepspeech_app.model.network import DeepSpeech
from deepspeech_app.text.alphabet import Alphabet

Contents = dict[str, Any]  # of a checkpoint


def describe_model(model: DeepSpeech, alphabet: Alphabet, clip_seconds: float) -> Contents:
    """All but the `state_dict`. `clip_seconds` is the length of the longer training clips."""
    return {
        "model": to_plain(model.config),
        "spect": to_plain(model.spect),
        "clip_seconds": clip_seconds,
        "labels": list(alphabet.labels),
        "text": to_plain(alphabet.config),
        "bpe_model": alphabet.bpe_model,
        "lexicon": "\n".join(map("\t".join, alphabet.lexicon.items())),  # one string loads quickly
    }


def stored_network(contents: Contents) -> tuple[ModelConfig, SpectConfig]:
    model = from_plain(MODELS[contents["model"]["kind"]], contents["model"])
    return model, from_plain(SpectConfig, contents["spect"])


def stored_alphabet(contents: Contents) -> Alphabet:
    lexicon = dict(line.split("\t") for line in contents["lexicon"].split("\n") if line)
    config = from_plain(TextConfig, contents["text"])
    return Alphabet(tuple(contents["labels"]), config, contents["bpe_model"], lexicon)


def restore_model(contents: Contents) -> DeepSpeech:
    model = DeepSpeech(*stored_network(contents), len(contents["labels"]))
    model.load_state_dict(contents["state_dict"])
    return model
