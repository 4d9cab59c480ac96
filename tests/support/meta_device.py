"""The meta device in place of a GPU: it finds tensors left on the CPU, and counts the waits."""

import traceback

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

META = torch.device("meta")
_aten = torch.ops.aten
# CUDA's kernels for these take the lengths on the CPU.
_TAKE_CPU_LENGTHS = (_aten._pack_padded_sequence,)
# These read values, or the size of their result depends on values.
_READ_VALUES = (_aten._local_scalar_dense, _aten.nonzero, _aten.masked_select, _aten.equal)


class LikeCuda(TorchDispatchMode):
    """Values that come back from the device are all ones. `waits` says where each wait was."""

    def __init__(self):
        super().__init__()
        self.waits = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs, op = kwargs or {}, func.overloadpacket
        tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
        if op is _aten._to_copy or op is _aten.copy_:
            source = args[op is _aten.copy_]
            target = kwargs.get("device", source.device) if op is _aten._to_copy else args[0].device
            is_async = kwargs.get("non_blocking") or (len(args) > 2 and args[2])
            if source.device != target and (source.is_meta or not is_async):
                self._wait()
            if source.is_meta and target != META:
                ones = torch.ones(source.shape, dtype=kwargs.get("dtype", source.dtype))
                return ones if op is _aten._to_copy else args[0].copy_(ones)
        elif any(x.is_meta for x in tensors):
            if op in _READ_VALUES:
                self._wait()
                return 1
            strays = [x for x in tensors if x.is_cpu and x.dim()]
            assert not strays or op in _TAKE_CPU_LENGTHS, f"{func} mixes devices"
        return func(*args, **kwargs)

    def _wait(self):
        ours = [f for f in traceback.extract_stack() if "deepspeech_app" in f.filename]
        self.waits.append(ours[-1].name if ours else "the test")
