"""The part of a checkpoint that a recogniser needs: task, network, features, labels and weights."""

from typing import Any

from deepspeech_app.config.fields import to_plain
from deepspeech_app.models.base import AcousticModel
from deepspeech_app.text.alphabet import Alphabet

Contents = dict[str, Any]  # of a checkpoint


def describe_model(
    model: AcousticModel, alphabet: Alphabet, task: str, clip_seconds: float
) -> Contents:
    """All that a recogniser needs but the weights.

    `clip_seconds` is the length of the longer training clips.
    """
    return {
        "task": str(task),
        "model": to_plain(model.config),
        "architecture": model.architecture,
        "spect": to_plain(model.spect),
        "clip_seconds": clip_seconds,
        "labels": list(alphabet.labels),
        "text": to_plain(alphabet.config),
        "bpe_model": alphabet.bpe_model,
        "lexicon": "\n".join(map("\t".join, alphabet.lexicon.items())),  # one string loads quickly
    }
