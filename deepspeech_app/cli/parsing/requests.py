"""Finding out which of `train`'s keys were typed, and which came from recipes."""

from dataclasses import replace
from typing import Any

from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.types import RunMode
from omegaconf import OmegaConf

from deepspeech_app.cli.parsing.commands import CONF
from deepspeech_app.config.fields import GROUPS, flatten, flatten_plain
from deepspeech_app.config.request import Request
from deepspeech_app.config.resolve import resolve
from deepspeech_app.config.train import TrainConfig

# A command finds its run by the names of its recipes, so these must not count among them.
_DEFAULTS = ("train", "model/pretrained_auto")


def training_request(
    config: TrainConfig, overrides: list[str], config_name: str = "train"
) -> Request:
    """Check the settings that Hydra composed from these overrides. Hydra must be initialised."""
    keys = set(flatten(config))
    recipes = _recipe_keys(keys, overrides, config_name)
    request = resolve(config, _typed_keys(keys, overrides), recipes)
    own = [each for name, each in request.recipes.items() if not (CONF / f"{name}.yaml").exists()]
    return replace(request, own_keys=frozenset().union(*own))


def _typed_keys(keys: set[str], overrides: list[str]) -> frozenset[str]:
    typed = set()
    for override in OverridesParser.create().parse_overrides(overrides):
        if override.is_delete():
            continue
        # A section may be typed whole, as in data.spect={mel_bands:8}.
        for name in flatten_plain({override.key_or_group: override.value()}):
            typed.add(f"{name}.kind" if name in GROUPS else name)
            typed |= {key for key in keys if name.startswith(f"{key}.")}  # an entry of a mapping
    return frozenset(typed & keys)


def _recipe_keys(keys: set[str], overrides: list[str], config_name: str) -> dict[str, set[str]]:
    """The keys that each YAML file sets, but for those that only hold our defaults."""
    loader = GlobalHydra.instance().config_loader()
    folders = [source for source in loader.get_sources() if source.scheme() == "file"]
    recipes = {}
    for entry in loader.compute_defaults_list(config_name, overrides, RunMode.RUN).defaults:
        path = str(entry.config_path)
        folder = next((each for each in folders if each.is_config(path)), None)
        if folder is None or path in _DEFAULTS:
            continue
        recipe: Any = OmegaConf.to_container(folder.load_config(path).config)
        if known := _keys_of(recipe, entry.package) & keys:
            recipes[path] = known
    return recipes


def _keys_of(recipe: dict[str, Any], package: str | None) -> set[str]:
    choices = [choice for choice in recipe.pop("defaults", []) if isinstance(choice, dict)]
    # Each is like {"override /optim": "adam"}.
    groups = {group.split()[-1].strip("/") for choice in choices for group in choice}
    values = flatten_plain(recipe, f"{package}." if package else "")
    return {f"{group}.kind" for group in groups} | set(values)
