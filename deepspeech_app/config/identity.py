"""A run's identity is its settings: the same command finds the same folder."""

import hashlib
import json
import re
from pathlib import Path
from typing import Any

from deepspeech_app.config.fields import Role, walk
from deepspeech_app.config.train import TrainConfig

Settings = dict[str, Any]  # dotted key: plain value

_MAPPINGS = ("callbacks", "data.val_manifest")  # settings, not groups of them


def flatten(config: TrainConfig) -> Settings:
    return {key: value for key, value, _ in walk(config)}


def flatten_plain(tree: dict[str, Any], prefix: str = "") -> Settings:
    """The same, from a config.yaml."""
    flat: Settings = {}
    for name, value in tree.items():
        key = f"{prefix}{name}"
        if isinstance(value, dict) and key not in _MAPPINGS:
            flat |= flatten_plain(value, f"{key}.")
        else:
            flat[key] = value
    return flat


def is_network_key(key: str) -> bool:
    return key.startswith(("model.", "data.spect.", "data.text.")) and not key.endswith("_path")


def is_inherited(key: str, config: TrainConfig, chosen: frozenset[str]) -> bool:
    """Whether `continue_from`'s checkpoint, rather than the config, supplies this setting."""
    return bool(config.checkpointing.continue_from) and is_network_key(key) and key not in chosen


def run_name(config: TrainConfig, chosen: frozenset[str]) -> str:
    """A readable name, and a hash of all that affects the weights."""
    # Settings that are off stay out, so that a new optional feature renames nobody's run.
    identity = {
        key: value
        for key, value, role in walk(config)
        if role is not Role.FREE and value and not is_inherited(key, config, chosen)
    }
    if config.checkpointing.continue_from:
        identity["network"] = sorted(filter(is_network_key, chosen))
    digest = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()
    return f"{_corpus_name(config.data.train_manifests)}-{digest[:8]}"


def _corpus_name(manifests: list[str]) -> str:
    if not manifests:
        return "demo"
    path = Path(manifests[0])
    name = path.parent.name if path.stem in ("train", "manifest") else path.stem
    return re.sub(r"\W+", "_", name).strip("_")[:40] or "run"


def differences(
    stored: Settings, config: TrainConfig, chosen: frozenset[str], *roles: Role
) -> list[str]:
    """How `config` differs from a stored run, among the settings with these roles."""
    found: list[str] = []
    switched: tuple[str, ...] = ()
    for key, here, role in walk(config):
        there = stored.get(key)
        if key == "checkpointing.continue_from" and config.training.finetune:
            role = Role.WEIGHTS  # not an earlier moment of this run, but where it began
        if role not in roles or key.startswith(switched) or is_inherited(key, config, chosen):
            continue
        if key in ("training.micro_batches", "training.monitor") and here is None:
            continue  # left to the stored run
        if here != there and (here or there):
            found.append(f"{key.removesuffix('.kind')}: {there} there, {here} here")
            if key.endswith(".kind"):
                switched += (key.removesuffix("kind"),)  # its other keys need no mention
    return found
