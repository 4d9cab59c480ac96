"""What a launch takes from its starting point or a published model, before it reads its data."""

import json
from dataclasses import replace
from typing import Any, NamedTuple

from deepspeech_app.checkpoint.restoring import stored_alphabet, stored_heard
from deepspeech_app.config.data import DataConfig
from deepspeech_app.config.fields import from_flat
from deepspeech_app.config.model import ModelConfig, PretrainedConfig
from deepspeech_app.config.train import TrainConfig
from deepspeech_app.models.pretrained.labels import fitted_rules, published_labels
from deepspeech_app.models.pretrained.published import open_published, sample_rate
from deepspeech_app.tasks.task import Inherited
from deepspeech_app.training.settling import StartingPoint


class Inheritance(NamedTuple):
    """The arguments with which a launch reads its data and builds its model."""

    data: DataConfig  # with the sample rate and the spelling that a published model needs
    inherited: Inherited
    model_arguments: dict[str, Any]  # for `build_model`


def inherit(config: TrainConfig, start: StartingPoint | None) -> Inheritance:
    """Work out the alphabet, the sample rate and the architecture that a launch is bound to.

    A published model is read only if the starting point does not hold the same encoder.
    """
    model = config.model
    data = config.data
    inherited = _from_checkpoint(config, start)
    stored = start.contents.get("architecture", {}) if start else {}
    fits = start and from_flat(ModelConfig, start.contents["model"]).source == model.source
    if not isinstance(model, PretrainedConfig):
        return Inheritance(data, inherited, stored if fits else {})
    if start and stored and model.language not in (None, stored.get("language")):
        model.refuse("language", f"the weights of {start.address} would replace that language's")
    if fits:
        return Inheritance(_at_rate(data, json.loads(stored["published"])), inherited, stored)
    # Other layers of a checkpoint's encoder must come from the same weights as its own.
    language = model.language or stored.get("language")
    origin = open_published(model.encoder, language, stored.get("revision"))
    if model.keep_output_layer:
        alphabet = published_labels(origin).alphabet
        inherited = Inherited(alphabet, finetune=True, heard=inherited.heard)
        data = replace(data, text=fitted_rules(data.text, alphabet.config))
    return Inheritance(_at_rate(data, origin.settings), inherited, {"origin": origin})


def _from_checkpoint(config: TrainConfig, start: StartingPoint | None) -> Inherited:
    if start is None:
        return Inherited()
    alphabet = stored_alphabet(start.contents)
    heard = stored_heard(start.contents)
    if start.is_resume:
        return Inherited(alphabet, start.contents["data"], heard=heard)
    return Inherited(alphabet, finetune=config.training.finetune, heard=heard)


def _at_rate(data: DataConfig, settings: dict[str, Any]) -> DataConfig:
    return replace(data, spect=replace(data.spect, sample_rate=sample_rate(settings)))
