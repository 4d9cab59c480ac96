"""Linear layers whose weights no longer change.

Converting and packing the weights at every call would cost a short clip a third more.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

_TYPICAL_FRAMES = 256


def frozen_linear(layer: nn.Linear, dtype: torch.dtype) -> Callable[[Tensor], Tensor]:
    """A faster `layer.forward`. It holds a copy of the weights, and has no gradient."""
    weight = layer.weight.detach().to(dtype)
    bias = None if layer.bias is None else layer.bias.detach().to(dtype)
    if not (weight.is_cpu and _has_onednn(dtype)):
        return lambda x: functional.linear(x, weight, bias)
    onednn = torch.ops.mkldnn
    packed = onednn._reorder_linear_weight(weight, _TYPICAL_FRAMES)

    def forward(x: Tensor) -> Tensor:
        if dtype is torch.float32 and x.shape[:-1].numel() > _TYPICAL_FRAMES:
            # MKL is quicker here, although it packs the weights at every call.
            return functional.linear(x, layer.weight.detach(), bias)
        y: Tensor = onednn._linear_pointwise(x.to(dtype), packed, bias, "none", [], "")
        return y

    return forward


def _has_onednn(dtype: torch.dtype) -> bool:
    if not torch.backends.mkldnn.is_available():
        return False
    return dtype is torch.float32 or bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())


def freeze_linear_layers(model: nn.Module, dtype: torch.dtype) -> None:
    """Make each of a model's linear layers run as `frozen_linear`."""
    for layer in model.modules():
        if isinstance(layer, nn.Linear):
            vars(layer)["forward"] = frozen_linear(layer, dtype)
