"""Converting deepspeech.pytorch's V2 and V3 checkpoints to the contents of one of ours."""

import re
from typing import Any

import torch
from torch import Tensor

from deepspeech_app.checkpoint.contents import Contents, describe_model
from deepspeech_app.checkpoint.safe_pickle import unwrap
from deepspeech_app.config import model as configs
from deepspeech_app.errors import UserError
from deepspeech_app.models.deepspeech.network import DeepSpeech
from deepspeech_app.text.alphabet import Alphabet
from deepspeech_app.text.vocabulary import with_blank

_RENAMED = [
    (r"^(module\.)+", ""),  # saved from inside DistributedDataParallel
    (r"^conv\.seq_module\.0", "convs.0.conv"),
    (r"^conv\.seq_module\.1", "convs.0.norm"),
    (r"^conv\.seq_module\.3", "convs.1.conv"),
    (r"^conv\.seq_module\.4", "convs.1.norm"),
    (r"\.batch_norm\.module\.", ".norm."),
    (r"\.rnn\.", ".rnn.cell."),
    (r"^lookahead\.0", "lookahead"),
    (r"^fc\.0\.module\.0", "output_norm"),
    (r"^fc\.0\.module\.1", "output"),
]
_CLIP_SECONDS = 15.0  # the default maximum duration in its data scripts
_CELLS_BY_GATES = {4: configs.RnnType.lstm, 3: configs.RnnType.gru, 1: configs.RnnType.rnn}


def convert(package: Any, name: str) -> Contents:
    """Convert what `load_safely` found in the file `name`, or refuse it."""
    try:
        return _convert(package)
    except (LookupError, TypeError, AttributeError, ValueError, RuntimeError) as error:
        raise UserError(
            f"{name} is a checkpoint neither of this program nor of deepspeech.pytorch V2 or V3."
        ) from error


def _convert(package: Any) -> Contents:
    epochs_done = int(package.get("epoch") or 0)
    if "hyper_parameters" in package:  # V3, which counts epochs from 0
        config = unwrap(package["hyper_parameters"])
        spect = config["spect_cfg"]
        optimizer = (package.get("optimizer_states") or [None])[0]
        epochs_done += 1
    else:
        config = package
        spect = config["audio_conf"]
        optimizer = package.get("optim_dict")
        if package.get("iteration") is not None:  # saved in mid-epoch, so that epoch starts again
            epochs_done = max(0, epochs_done - 1)
    weights = {
        _our_name(name): tensor.float()
        for name, tensor in package["state_dict"].items()
        if not name.endswith("num_batches_tracked") and not name.startswith(("wer.", "cer."))
    }
    alphabet = Alphabet(with_blank([str(unwrap(label)) for label in unwrap(config["labels"])]))
    model = DeepSpeech(_network(weights), _spect(unwrap(spect)), len(alphabet))
    model.load_state_dict(weights)  # to check that they fit
    contents = describe_model(model, alphabet, "speech", _CLIP_SECONDS)
    contents["state_dict"] = weights
    contents["position"] = {"step": 0, "epoch": epochs_done, "index": 0}
    return contents | _optimizer(optimizer, {n: p.shape for n, p in model.named_parameters()})


def _our_name(name: str) -> str:
    for pattern, replacement in _RENAMED:
        name = re.sub(pattern, replacement, name)
    return name


def _spect(stored: dict[str, Any]) -> configs.SpectConfig:
    return configs.SpectConfig(
        sample_rate=int(unwrap(stored["sample_rate"])),
        window_size=float(unwrap(stored["window_size"])),
        window_stride=float(unwrap(stored["window_stride"])),
        window=configs.Window[unwrap(stored["window"])],
        features=configs.Features.linear,
    )


def _network(weights: dict[str, Tensor]) -> configs.DeepSpeechConfig:
    """The network that fits the weights. V2 does not store its lookahead, and V3 stores classes."""
    rows, width = weights["rnns.0.rnn.cell.weight_hh_l0"].shape
    classic: dict[str, Any] = {
        "rnn_type": _CELLS_BY_GATES[rows // width],
        "hidden_size": width,
        "hidden_layers": sum(name.endswith("weight_hh_l0") for name in weights),
        "conv_channels": [32, 32],
        "conv_kernels": [[41, 11], [21, 11]],
        "conv_strides": [[2, 2], [2, 1]],
        "residual": False,
        "layer_norm": False,
        "dropout": 0.0,
        "normalization": configs.Normalization.utterance,
    }
    if (lookahead := weights.get("lookahead.conv.weight")) is None:
        return configs.BidirectionalConfig(**classic)
    return configs.UnidirectionalConfig(**classic, lookahead_context=lookahead.shape[2])


def _optimizer(stored: Any, shapes: dict[str, Any]) -> Contents:
    """The optimizer's moments, if every parameter has them. Our parameters have the same order."""
    if not isinstance(stored, dict) or not stored.get("state"):
        return {}
    states = [stored["state"].get(key, {}) for key in stored["param_groups"][0]["params"]]
    kind = "adam" if "exp_avg" in states[0] else "sgd"
    names = ["exp_avg", "exp_avg_sq"] if kind == "adam" else ["momentum_buffer"]
    if [getattr(state.get(names[0]), "shape", None) for state in states] != list(shapes.values()):
        return {}
    moments = [{name: state[name].float() for name in names} for state in states]
    if kind == "adam":
        for converted, original in zip(moments, states, strict=True):
            converted["step"] = torch.tensor(float(original["step"]))
    return {"optimizer": dict(zip(shapes, moments, strict=True)), "settings": {"optim.kind": kind}}
