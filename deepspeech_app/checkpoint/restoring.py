"""Making a model, its alphabet and what it has heard from a checkpoint's contents."""

from typing import Any

from torch.overrides import TorchFunctionMode

from deepspeech_app.checkpoint.contents import Contents
from deepspeech_app.config.fields import from_flat
from deepspeech_app.config.model import ModelConfig, SpectConfig
from deepspeech_app.config.text import TextConfig
from deepspeech_app.data.heard import Heard
from deepspeech_app.models.base import AcousticModel
from deepspeech_app.models.registry import build_model
from deepspeech_app.text.alphabet import Alphabet


def stored_alphabet(contents: Contents) -> Alphabet:
    """The model's labels, with its rules for text."""
    lexicon = dict(line.split("\t") for line in contents["lexicon"].split("\n") if line)
    config = from_flat(TextConfig, contents["text"])
    return Alphabet(tuple(contents["labels"]), config, contents["bpe_model"], lexicon)


def stored_heard(contents: Contents) -> Heard | None:
    """The speech that the model has heard. A file that is away from its run's folder has none."""
    return Heard.from_plain(contents["heard"]) if contents.get("heard") else None


def restore_model(contents: Contents) -> AcousticModel:
    """Build the stored model. It shares its tensors with `contents`."""
    config = from_flat(ModelConfig, contents["model"])
    spect = from_flat(SpectConfig, contents["spect"])
    architecture = contents.get("architecture", {})
    with _WithoutRandomWeights():
        model = build_model(config, spect, len(contents["labels"]), **architecture)
    types = {name: tensor.dtype for name, tensor in model.state_dict().items()}
    weights = contents["state_dict"]
    for name, stored in weights.items():  # in place, so that a float16 copy is freed at once
        weights[name] = stored.to(types.get(name, stored.dtype)).contiguous()
    model.load_state_dict(weights, assign=True)
    return model


class _WithoutRandomWeights(TorchFunctionMode):
    """Memory that is never written is never taken, so the weights are held only once."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "") in ("kaiming_uniform_", "uniform_", "normal_"):
            return args[0] if args else kwargs["tensor"]
        return func(*args, **(kwargs or {}))
