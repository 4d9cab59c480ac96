"""The operations of a step that are known to give the same bits at every run on CUDA.

The source is the documentation of `torch.use_deterministic_algorithms`. An operation that is in
neither list fails the tests, until someone has looked it up there.
"""

# ruff: noqa: SIM905

import re

import torch

# They use atomic adds or a race unless that mode is on.
IN_DETERMINISTIC_MODE = set(
    """
    convolution convolution_backward index_add index_put scatter_ embedding_dense_backward
    _scaled_dot_product_efficient_attention_backward
    """.split()
)
# They write each output from one thread, or sum in a fixed order.
ALWAYS = set(
    """
    arange eye fill_ full full_like linspace new_empty_strided new_zeros ones ones_like
    scalar_tensor zeros zeros_like bernoulli_ native_dropout randn

    _to_copy cat constant_pad_nd copy_ embedding gather index index_select masked_fill masked_fill_
    flip repeat select_backward slice_backward stack floor_divide glu glu_backward hardtanh_backward

    amax avg_pool2d linalg_vector_norm logsumexp max mean sum
    addmm baddbmm bmm mm mv _fft_r2c _ctc_loss _scaled_dot_product_efficient_attention
    _log_softmax _log_softmax_backward_data _softmax _softmax_backward_data
    native_batch_norm native_batch_norm_backward native_layer_norm native_layer_norm_backward
    _weight_norm_interface _weight_norm_interface_backward

    _foreach_add_ _foreach_lerp _foreach_lerp_ _foreach_mul_ _foreach_norm _foreach_sub_
    _foreach_zero_ _fused_adamw_ _fused_sgd_
    _amp_foreach_non_finite_check_and_unscale_ _amp_update_scale_
    """.split()
)


def doubtful(launched):
    """The names of those operations that are in neither list."""
    known = ALWAYS | IN_DETERMINISTIC_MODE
    names = {each.overloadpacket.__name__ for each in launched if not _is_elementwise(each)}
    return names - known


def _is_elementwise(operation):
    return torch.Tag.pointwise in operation.tags


def refused_by_torch():
    """What torch's documentation says raises an error on CUDA in that mode, by `plain_name`."""
    section = torch.use_deterministic_algorithms.__doc__.partition("operations will throw a")[2]
    entries = (each for each in section.split("* ")[1:] if not re.search("MPS|ROCm", each))
    names = (re.match(r":\w+:`[\w.]*\.(\w+)`", each) for each in entries)
    return {plain_name(name[1]) for name in names if name}


def plain_name(name):
    """The same for `_ctc_loss_backward` and `CTCLoss`. A forward pass keeps its own name."""
    return name.lower().replace("_", "").removesuffix("backward") if name != "_ctc_loss" else name
