"""Copying live state, so that training can go on while the copy is written."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from deepspeech_app.errors import UserError

_PRIMITIVES = (type(None), bool, int, float, str)


def snapshot(live: Any, spare: Any = None) -> Any:
    """A deep copy on the CPU, made in the tensors of `spare`, an earlier snapshot, where they fit.

    Filling memory that is already mapped is several times quicker than getting new memory.
    """
    if isinstance(live, Tensor):
        fits = isinstance(spare, Tensor) and (spare.shape, spare.dtype) == (live.shape, live.dtype)
        target = spare if fits else _empty_like(live)
        return target.copy_(live.detach())
    if isinstance(live, dict):
        spares = spare if isinstance(spare, dict) else {}
        return {snapshot(key): snapshot(value, spares.get(key)) for key, value in live.items()}
    if isinstance(live, list | tuple):
        copies = [snapshot(value) for value in live]
        return copies if isinstance(live, list) else tuple(copies)
    if type(live) not in _PRIMITIVES:
        # It could be written, but never read back.
        raise UserError(f"A checkpoint holds only tensors and plain values, not {type(live)}.")
    return live


def _empty_like(live: Tensor) -> Tensor:
    if not live.numel():
        return torch.empty(live.shape, dtype=live.dtype)
    # From numpy, which asks for huge pages: faulting in small ones takes longer than the copy.
    return torch.from_numpy(np.empty(live.nbytes, np.uint8)).view(live.dtype).view(live.shape)


def is_finite(tree: Any) -> bool:
    if isinstance(tree, Tensor):
        # Through numpy: a torch operation would start a second thread pool beside training's.
        values = tree.float().numpy() if tree.dtype is torch.bfloat16 else tree.numpy()
        return not values.size or (math.isfinite(values.min()) and math.isfinite(values.max()))
    if isinstance(tree, dict):
        return all(map(is_finite, tree.values()))
    return all(map(is_finite, tree)) if isinstance(tree, list | tuple) else True
