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
    try:
        return _convert(package)
    except (LookupError, TypeError, AttributeError, ValueError, RuntimeError) as error:
        raise UserError(
            f"{name} is a checkpoint neither of this program nor of deepspeech.pytorch V2 or V3."
        ) from error


def _convert(package: Any) -> Contents:
    is_v3 = "hyper_parameters" in package
    config = unwrap(package["hyper_parameters"]) if is_v3 else package
    weights = {
        _our_name(name): tensor.float()
        for name, tensor in package["state_dict"].items()
        if not name.endswith("num_batches_tracked") and not name.startswith(("wer.", "cer."))
    }
    alphabet = Alphabet(with_blank([str(unwrap(label)) for label in unwrap(config["labels"])]))
    spect = _spect(unwrap(config["spect_cfg" if is_v3 else "audio_conf"]))
    model = DeepSpeech(_network(weights), spect, len(alphabet))
    model.load_state_dict(weights)  # to check that they fit
    # V2 counts epochs from 1, and has an iteration only in mid-epoch; that epoch starts again.
    epoch = int(package.get("epoch") or 0)
    epochs_done = epoch + 1 if is_v3 else max(0, epoch - (package.get("iteration") is not None))
    contents = describe_model(model, alphabet, "speech", _CLIP_SECONDS)
    contents["state_dict"] = weights
    contents["position"] = {"step": 0, "epoch": epochs_done, "index": 0}
    optimizer = (
        (package.get("optimizer_states") or [None])[0] if is_v3 else package.get("optim_dict")
    )
    return contents | _optimizer(optimizer, {n: p.shape for n, p in model.named_parameters()})


def _our_name(name: str) -> str:
    for pattern, replacement in _RENAMED:
        name = re.sub(pattern, replacement, name)
    return name


def _spect(stored: dict[str, Any]) -> configs.SpectConfig:
    size, stride = (float(unwrap(stored[name])) for name in ("window_size", "window_stride"))
    rate, window = int(unwrap(stored["sample_rate"])), configs.Window[unwrap(stored["window"])]
    return configs.SpectConfig(rate, size, stride, window, configs.Features.linear)


def _network(weights: dict[str, Tensor]) -> configs.DeepSpeechConfig:
    """Inferred from the weights, because V2 does not store the lookahead and V3 stores classes."""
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
    for converted, original in zip(moments, states, strict=True) if kind == "adam" else []:
        converted["step"] = torch.tensor(float(original["step"]))
    return {"optimizer": dict(zip(shapes, moments, strict=True)), "settings": {"optim.kind": kind}}
