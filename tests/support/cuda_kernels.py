"""Making torch take CUDA's paths on the meta device: its fused kernels, and mixed precision."""

from contextlib import ExitStack, contextmanager, nullcontext
from unittest.mock import patch

import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

_RECURRENT = ("lstm", "gru", "rnn_tanh")
# From CUDA's lists in the reference of torch.amp.
_IN_16_BITS = ("linear", "conv1d", "conv2d", "matmul", "bmm", "einsum", *_RECURRENT)
_IN_16_BITS += ("scaled_dot_product_attention", "multi_head_attention_forward")
_IN_32_BITS = ("layer_norm", "group_norm", "softmax", "log_softmax", "ctc_loss", "rsqrt", "log")
_GATE_VALUES = 6  # that cuDNN keeps for each output of an LSTM


class _Recurrent(torch.autograd.Function):
    """cuDNN's layer, as one operation each way."""

    @staticmethod
    def forward(ctx, width, x, *weights):
        output = x.new_zeros(*x.shape[:-1], width)
        ctx.save_for_backward(x.new_empty(_GATE_VALUES, *output.shape), output, x, *weights)
        return output

    @staticmethod
    def backward(ctx, _):
        _, _, x, *weights = ctx.saved_tensors
        return None, torch.zeros_like(x), *map(torch.empty_like, weights)


def _recur(name, x, *rest):
    state, weights = next(
        (rest[n], rest[n + 1]) for n in (1, 0) if isinstance(rest[n + 1], list | tuple)
    )
    states = state if name == "lstm" else [state]
    directions, _, width = states[0].shape
    return _Recurrent.apply(directions * width, x, *weights), *states


def _attend(query, key, value, attn_mask=None, dropout_p=0.0, **_):
    """The memory-efficient kernel: the only one that takes a mask and has a repeatable gradient."""
    bias = attn_mask
    if bias is not None:  # torch copies it, to align its rows
        bias = functional.pad(bias.to(query.dtype), (0, 8))[..., :-8]
        bias = bias.expand(*query.shape[:3], key.shape[2])
    kernel = torch.ops.aten._scaled_dot_product_efficient_attention
    return kernel(query, key, value, bias, True, dropout_p)[0]


class _CudaKernels(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        name = getattr(func, "__name__", "")
        kwargs = kwargs or {}
        if not (args and any(getattr(each, "is_meta", False) for each in args[:2])):
            return func(*args, **kwargs)
        if name == "backward":
            with self:  # activation checkpointing runs layers again
                loss = args[0]
                return torch.autograd.graph._engine_run_backward(
                    (loss,), (torch.ones_like(loss),), False, False, (), True, True
                )
        if torch.is_autocast_enabled("cpu") and name in _IN_16_BITS + _IN_32_BITS:
            dtype = torch.get_autocast_dtype("cpu") if name in _IN_16_BITS else torch.float32
            args, kwargs = tree_map_only(_is_float, lambda x: x.to(dtype), (args, kwargs))
        if name in _RECURRENT:
            return _recur(name, *args)
        if name == "scaled_dot_product_attention":
            return _attend(*args, **kwargs)
        if name == "dropout" and kwargs.get("training") and kwargs.get("p"):
            return torch.native_dropout(args[0], kwargs["p"], True)[0]
        return func(*args, **kwargs)


def _is_float(value):
    return isinstance(value, torch.Tensor) and value.is_floating_point()


@contextmanager
def cuda_kernels():
    """The meta device has no generator and no autocast, so it borrows the CPU's switch for that."""
    autocast = torch.autocast
    is_enabled = torch.is_autocast_enabled
    get_dtype = torch.get_autocast_dtype

    def on_meta(device_type, *more, **named):
        return autocast("cpu", *more, **named) if device_type == "meta" else nullcontext()

    stand_ins = {
        "torch.autocast": on_meta,
        "torch.is_autocast_enabled": lambda *_: is_enabled("cpu"),
        "torch.get_autocast_dtype": lambda _: get_dtype("cpu"),
        "torch.optim.optimizer._get_fused_kernels_supported_devices": lambda: ["cpu", "meta"],
        "torch.utils._foreach_utils._get_foreach_kernels_supported_devices": lambda: ["meta"],
        "deepspeech_app.training.build.seed_generators": lambda *_: None,
        "deepspeech_app.training.step.seed_generators": lambda *_: None,
    }
    with ExitStack() as stack:
        for name, function in stand_ins.items():
            stack.enter_context(patch(name, function))
        stack.enter_context(_CudaKernels())
        yield
