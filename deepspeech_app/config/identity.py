"""A run's identity is its settings, so the same command finds the same folder.

Defaults may change. A resumed run keeps the values that it started with, and its default folder is
found by a hash of the command alone.
"""

import hashlib
import json
import re
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from deepspeech_app.config.fields import Role, Settings, flatten, from_flat, iter_settings
from deepspeech_app.config.request import Request
from deepspeech_app.config.train import AUTO, TrainConfig

_NOT_IN_THE_NAME = (Role.FREE, Role.KEPT)


class RunNames(NamedTuple):
    """The two hashes by which a command knows its run."""

    folder: str  # the default folder of a new run, from all its settings
    command: str  # a hash of what the user gave, which no default affects


def is_network_key(key: str) -> bool:
    """Whether a model's file holds this setting, so that `continue_from` supplies it."""
    is_of_model = key.startswith(("model.", "data.spect.", "data.text."))
    return is_of_model and not key.endswith(("_path", ".cache_dir", ".cache_gb"))


def run_names(request: Request) -> RunNames:
    """Hash the settings that make a run what it is."""
    settings = iter_settings(request.config)
    values = {key: value for key, value, role in settings if role not in _NOT_IN_THE_NAME}
    given = {key: values[key] for key in (request.typed | request.own_keys) & values.keys()}
    return RunNames(_folder_name(values, request.chosen), _hash([given, sorted(request.recipes)]))


def _hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def _folder_name(settings: Settings, chosen: Collection[str]) -> str:
    # Settings that are off stay out of the hash, so a new optional feature renames no run.
    identity = {key: value for key, value in settings.items() if value}
    if "checkpointing.continue_from" in identity:  # that checkpoint supplies the other keys
        identity = {k: v for k, v in identity.items() if k in chosen or not is_network_key(k)}
        identity["network"] = sorted(filter(is_network_key, chosen))
    corpus = _corpus_name(identity.get("data.train_manifest", "demo"))
    return f"{corpus}-{_hash(identity)[:8]}"


def _corpus_name(manifest: str | list[str]) -> str:
    path = Path(manifest[0] if isinstance(manifest, list) else manifest)
    name = path.parent.name if path.stem in ("train", "manifest") else path.stem
    return re.sub(r"\W+", "_", name).strip("_")[:40] or "run"


def conflicts(request: Request, stored: Settings, recipes: list[str]) -> list[str]:
    """What a command asks for that a stored run, begun with `recipes`, cannot give."""
    keys = _binding_keys(request, recipes)
    return differences(_completed(stored), request.config, Role.WEIGHTS, keys=keys)


def resumed_config(request: Request, stored: Settings, recipes: list[str]) -> TrainConfig:
    """The command's settings, with the stored run's value for each key that was not typed."""
    binding = _binding_keys(request, recipes)
    given = request.typed.union(*request.recipes.values())
    current = list(iter_settings(request.config))
    # A command that describes the run lifts a limit by leaving it out. One that only names the
    # folder asks for the run as it was.
    describes_run = any(key in given and role not in _NOT_IN_THE_NAME for key, _, role in current)
    settings = dict(stored)
    for key, value, role in current:
        match role:
            case Role.FREE:
                is_changed = True
            case Role.KEPT:
                is_changed = key in given
            case Role.LENGTH:
                is_timed = key == "training.max_steps" and bool(request.config.training.minutes)
                is_changed = describes_run and not value and not is_timed
            case Role.LOCATION:  # data may move, as its content is checked
                is_changed = bool(value)
            case Role.WEIGHTS:
                is_changed = False
        if is_changed or (key in binding and not is_auto(key, value)):
            settings[key] = value
    config: TrainConfig = from_flat(TrainConfig, settings)
    return config


def _completed(stored: Settings) -> Settings:
    """With the `older` value of each setting that is newer than the run."""
    return flatten(from_flat(TrainConfig, stored))


def _binding_keys(request: Request, recipes: list[str]) -> set[str]:
    """The keys for which the command's value counts, and not the stored one."""
    if any(name.startswith("debug/") and name not in request.recipes for name in recipes):
        return set(flatten(request.config))  # a real run must not inherit a debug run's limits
    new_recipes = [keys for name, keys in request.recipes.items() if name not in recipes]
    # Callbacks are code, and a checkpoint must never choose code to run.
    return {"callbacks", *request.typed}.union(*new_recipes)


def is_auto(key: str, value: object) -> bool:
    """Whether the value leaves this setting to the run's first launch."""
    return key in AUTO and value == AUTO[key]


def differences(
    stored: Settings, config: TrainConfig, *roles: Role, keys: Collection[str] | None = None
) -> list[str]:
    """Describe how `config` differs from a stored run, in the settings with these roles."""
    found: list[str] = []
    switched_groups: tuple[str, ...] = ()  # their other keys need no mention
    for key, here, role in iter_settings(config):
        if key == "checkpointing.continue_from" and stored.get("training.finetune"):
            role = Role.WEIGHTS  # it gave the initial weights
        if role not in roles or (keys is not None and key not in keys):
            continue
        if key.startswith(switched_groups) or is_auto(key, here):
            continue
        there = stored.get(key)
        if here != there and (here or there):  # all ways of being off are the same
            found.append(f"{key.removesuffix('.kind')}: {there} there, {here} here")
            if key.endswith(".kind"):
                switched_groups += (key.removesuffix("kind"),)
    return found
