"""A run's identity is its settings, so the same command finds the same folder.

Defaults may change. A resumed run keeps the values that it started with, and its default folder is
found by a hash of the command alone, or by the name that format version 1 gave it.
"""

import hashlib
import json
import re
from collections.abc import Collection
from functools import cache
from pathlib import Path
from typing import NamedTuple

import yaml

from deepspeech_app.config.fields import GROUPS, Role, Settings, flatten, from_flat, iter_settings
from deepspeech_app.config.resolve import Request
from deepspeech_app.config.train import AUTO, TrainConfig

_NOT_IN_THE_NAME = (Role.FREE, Role.KEPT)


class RunNames(NamedTuple):
    current: str  # the default folder of a new run
    version_1: str
    command: str  # a hash of what the user gave, which no default affects


def is_network_key(key: str) -> bool:
    return key.startswith(("model.", "data.spect.", "data.text.")) and not key.endswith(
        ("_path", ".cache_dir", ".cache_gb")
    )


def run_names(request: Request) -> RunNames:
    values = {
        key: v for key, v, role in iter_settings(request.config) if role not in _NOT_IN_THE_NAME
    }
    given = {key: values[key] for key in (request.typed | request.own_keys) & values.keys()}
    command = _hash([given, sorted(request.recipes)])
    return RunNames(_name(values, request.chosen), _version_1_name(request, given), command)


def _hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def _name(settings: Settings, chosen: Collection[str]) -> str:
    # Settings that are off stay out of the hash, so a new optional feature renames no run.
    identity = {key: value for key, value in settings.items() if value}
    if "checkpointing.continue_from" in identity:  # that checkpoint supplies the other keys
        identity = {k: v for k, v in identity.items() if k in chosen or not is_network_key(k)}
        identity["network"] = sorted(filter(is_network_key, chosen))
    manifest = identity.get("data.train_manifest", "demo")
    path = Path(manifest[0] if isinstance(manifest, list) else manifest)
    corpus = path.parent.name if path.stem in ("train", "manifest") else path.stem
    return (re.sub(r"\W+", "_", corpus).strip("_")[:40] or "run") + f"-{_hash(identity)[:8]}"


@cache
def _version_1() -> dict[str, Settings]:
    """Its settings, under `defaults`, an option such as `optim=adam`, or a recipe's name."""
    return dict(yaml.safe_load(Path(__file__).with_name("version_1_defaults.yaml").read_text()))


def _version_1_name(request: Request, given: Settings) -> str:
    tables, defaults = _version_1(), dict(_version_1()["defaults"])
    given = {k: v for name in request.recipes for k, v in tables.get(name, {}).items()} | given
    for group in sorted(GROUPS):
        defaults |= tables.get(f"{group}={(defaults | given).get(f'{group}.kind')}", {})
    changed = {key for key, value in given.items() if value != defaults.get(key)}
    return _name(defaults | given, changed | request.typed)


def conflicts(request: Request, stored: Settings, recipes: list[str] | None) -> list[str]:
    """What a command asks for that a stored run, begun with `recipes`, cannot give."""
    keys = _binding_keys(request, stored, recipes)
    return differences(stored, request.config, Role.WEIGHTS, keys=keys)


def resumed_config(request: Request, stored: Settings, recipes: list[str] | None) -> TrainConfig:
    """The command's settings, with the stored run's value for each key that was not typed."""
    binding, settings = _binding_keys(request, stored, recipes), dict(stored)
    given = request.typed.union(*request.recipes.values())
    current = list(iter_settings(request.config))
    # A command that describes the run lifts a limit by leaving it out. One that only names the
    # folder asks for the run as it was.
    describes_run = any(key in given and role not in _NOT_IN_THE_NAME for key, _, role in current)
    for key, value, role in current:
        match role:
            case Role.FREE:
                is_changed = True
            case Role.KEPT:
                is_changed = key in given or key not in stored
            case Role.LENGTH:
                is_changed = describes_run and not value
            case Role.LOCATION:  # data may move, as its content is checked
                is_changed = bool(value)
            case Role.WEIGHTS:
                is_changed = False
        if is_changed or (key in binding and not _is_auto(key, value)):
            settings[key] = value
    config: TrainConfig = from_flat(TrainConfig, settings)
    return config


def _binding_keys(request: Request, stored: Settings, recipes: list[str] | None) -> set[str]:
    """The keys for which the command's value counts, and not the stored one."""
    if recipes is None:  # format version 1 did not store them, so compare their values
        recipes = [name for name in request.recipes if _has_recipe(stored, name, request.typed)]
    if any(name.startswith("debug/") and name not in request.recipes for name in recipes):
        return set(flatten(request.config))  # a real run must not inherit a debug run's limits
    new_recipes = [keys for name, keys in request.recipes.items() if name not in recipes]
    # Callbacks are code, and a checkpoint must never choose code to run.
    return {"callbacks", *request.typed}.union(*new_recipes)


def _has_recipe(stored: Settings, name: str, typed: frozenset[str]) -> bool:
    recipe = _version_1().get(name, {})
    return bool(recipe) and all(stored.get(key) == recipe[key] for key in recipe.keys() - typed)


def _is_auto(key: str, value: object) -> bool:
    return key in AUTO and value == AUTO[key]


def differences(
    stored: Settings, config: TrainConfig, *roles: Role, keys: Collection[str] | None = None
) -> list[str]:
    """Describe how `config` differs from a stored run, in the settings with these roles."""
    found: list[str] = []
    switched_groups: tuple[str, ...] = ()  # their other keys need no mention
    for key, here, role in iter_settings(config):
        there = stored.get(key)
        if key == "checkpointing.continue_from" and stored.get("training.finetune"):
            role = Role.WEIGHTS  # it gave the initial weights
        if role not in roles or key.startswith(switched_groups) or _is_auto(key, here):
            continue
        if here != there and (here or there) and (keys is None or key in keys):
            found.append(f"{key.removesuffix('.kind')}: {there} there, {here} here")
            if key.endswith(".kind"):
                switched_groups += (key.removesuffix("kind"),)
    return found
