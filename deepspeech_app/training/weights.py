"""A run's initial weights: initialising them, loading them from other models, and freezing them."""

import difflib
import logging
from collections.abc import Iterable
from fnmatch import fnmatchcase

import torch
from torch import Tensor, nn

from deepspeech_app.checkpoint.contents import Contents
from deepspeech_app.checkpoint.restoring import stored_alphabet
from deepspeech_app.config.train import Init, PartConfig
from deepspeech_app.errors import SettingError
from deepspeech_app.text.alphabet import Alphabet

log = logging.getLogger(__name__)

_OUTPUT = ("output.weight", "output.bias")  # a row for each label


def initialise(model: nn.Module, init: Init) -> None:
    """Draw the weights again by another rule than torch's own, and zero the biases."""
    if init is Init.torch:
        return
    for name, parameter in model.named_parameters():
        if parameter.dim() > 1:
            getattr(nn.init, f"{init}_")(parameter)
        elif "bias" in name:
            nn.init.zeros_(parameter)


def freeze(model: nn.Module, patterns: list[str]) -> None:
    """Stop training the weights that match. A frozen BatchNorm keeps its statistics too."""
    parameters = dict(model.named_parameters())
    for pattern in patterns:
        for name in _matching(parameters, pattern, "training.freeze"):
            parameters[name].requires_grad_(False)
    if not any(parameter.requires_grad for parameter in parameters.values()):
        raise SettingError(f"training.freeze={patterns} leaves nothing to train.")


@torch.no_grad()
def load_part(model: nn.Module, alphabet: Alphabet, part: PartConfig, contents: Contents) -> None:
    """Copy the tensors that `part` chooses from a checkpoint, where they fit."""
    own = model.state_dict()
    loaded = 0
    skipped = []
    for name, tensor in _chosen_tensors(part, contents["state_dict"], own).items():
        if name not in own:
            skipped.append(f"{name} (not in this network)")
        elif name in _OUTPUT and tensor.shape[1:] == own[name].shape[1:]:
            _copy_shared_labels(tensor, stored_alphabet(contents), own[name], alphabet)
            loaded += 1
        elif tensor.shape == own[name].shape:
            own[name].copy_(tensor)
            loaded += 1
        else:
            skipped.append(f"{name} ({list(tensor.shape)} there, {list(own[name].shape)} here)")
    if not loaded:
        raise SettingError(f"No chosen tensor of {part.path} fits: {', '.join(skipped[:3])}.")
    log.info("Took %d of this network's %d tensors from %s", loaded, len(own), part.path)
    if skipped:
        log.warning("Skipped these tensors of %s:\n  %s", part.path, "\n  ".join(skipped))


def _chosen_tensors(
    part: PartConfig, stored: dict[str, Tensor], own: Iterable[str]
) -> dict[str, Tensor]:
    """The source's tensors, under the names that they will have here."""
    key = f"training.load_parts ({part.path})"
    source = part.source.rstrip(".")
    names = _matching(stored, source, f"{key}: source") if source else list(stored)
    excluded = {n for pattern in part.exclude for n in _matching(names, pattern, f"{key}: exclude")}
    target = source if part.target is None else part.target.rstrip(".")
    if target != source:
        _matching(own, target, f"{key}: target")
    kept = [name for name in names if name not in excluded]
    if target == source:
        return {name: stored[name] for name in kept}
    return {target + name.removeprefix(source): stored[name] for name in kept}


def _copy_shared_labels(stored: Tensor, old: Alphabet, own: Tensor, new: Alphabet) -> None:
    """Copy the rows of the labels that both alphabets have, in either case."""
    rows = {label.casefold(): row for row, label in enumerate(old.labels)}
    rows |= {label: row for row, label in enumerate(old.labels)}
    fresh = []
    for row, label in enumerate(new.labels):
        if (source := rows.get(label, rows.get(label.casefold()))) is None:
            fresh.append(label)
        else:
            own[row] = stored[source]
    if fresh:
        log.info("New labels, which start afresh: %s", ", ".join(map(repr, fresh)))


def _matching(names: Iterable[str], pattern: str, key: str) -> list[str]:
    """A pattern is a glob over whole dotted parts, so `rnns.1` does not match `rnns.10`."""
    stem = pattern.rstrip(".")
    found = [name for name in names if fnmatchcase(name, stem) or fnmatchcase(name, f"{stem}.*")]
    if not found:
        prefixes = {".".join(name.split(".")[:depth]) for name in names for depth in (1, 2, 9)}
        nearest = ", ".join(difflib.get_close_matches(stem, sorted(prefixes), 3, 0))
        raise SettingError(f"{key}: `{pattern}` matches nothing. The nearest names are {nearest}.")
    return found
