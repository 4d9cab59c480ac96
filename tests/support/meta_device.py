"""The meta device in place of a GPU. It shows what a GPU would be asked to do and to hold."""

import traceback
import weakref

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

META = torch.device("meta")
_aten = torch.ops.aten
# CUDA's kernels for these take the lengths on the CPU.
_TAKE_CPU_LENGTHS = (_aten._pack_padded_sequence,)
# These read values, or the size of their result depends on values.
_READ_VALUES = (_aten._local_scalar_dense, _aten.nonzero, _aten.masked_select, _aten.equal)
_LAUNCH_NOTHING = (_aten.empty, _aten.empty_like, _aten.new_empty, _aten._unsafe_view)


def _ctc_loss(log_probs, targets, lengths, target_lengths, *_):
    frames, batch, _ = log_probs.shape
    states = 2 * max(target_lengths) + 1
    return log_probs.new_empty(batch), log_probs.new_empty(batch, frames, states)


# torch has no meta kernel for these.
_SHAPES = {
    _aten._ctc_loss: _ctc_loss,
    _aten._ctc_loss_backward: lambda _, log_probs, *rest: torch.empty_like(log_probs),
    _aten._amp_foreach_non_finite_check_and_unscale_: lambda *_: None,
    _aten._amp_update_scale_: lambda scale, *_: scale,
    _aten._fused_sgd_: lambda *_, **named: None,
}


class LikeCuda(TorchDispatchMode):
    """Refuses tensors that were left on the CPU. Values that come back from the device are ones."""

    def __init__(self):
        super().__init__()
        self.waits = []  # where each wait for the device was
        self.launched = []  # the operations that ran on it, without the views
        self.live_bytes = 0  # of the tensors that were made inside the block
        self.peak_bytes = 0
        self._storages = weakref.WeakSet()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        inputs = _tensors((args, kwargs))
        result = self._run(func, args, kwargs, inputs)
        outputs = _tensors(result)
        is_on_device = any(x.is_meta for x in inputs + outputs)
        if is_on_device and not func.is_view and func.overloadpacket not in _LAUNCH_NOTHING:
            self.launched.append(func)
        self._count_memory(inputs, outputs)
        return result

    def _run(self, func, args, kwargs, inputs):
        op = func.overloadpacket
        if op is _aten._to_copy or op is _aten.copy_:
            source = args[op is _aten.copy_]
            target = kwargs.get("device", source.device) if op is _aten._to_copy else args[0].device
            is_async = kwargs.get("non_blocking") or (len(args) > 2 and args[2])
            if source.device != target and (source.is_meta or not is_async):
                self._wait()
            if source.is_meta and target != META:
                ones = torch.ones(source.shape, dtype=kwargs.get("dtype", source.dtype))
                return ones if op is _aten._to_copy else args[0].copy_(ones)
        elif any(x.is_meta for x in inputs):
            if op in _READ_VALUES:
                self._wait()
                return 1
            if op is _aten._ctc_loss:  # it copies the lengths to the device
                self._wait()
            strays = [x for x in inputs if x.is_cpu and x.dim()]
            assert not strays or op in _TAKE_CPU_LENGTHS, f"{func} mixes devices"
            func = _SHAPES.get(op, func)
        return func(*args, **kwargs)

    def _wait(self):
        ours = [f for f in traceback.extract_stack() if "deepspeech_app" in f.filename]
        self.waits.append(ours[-1].name if ours else "the test")

    def _count_memory(self, inputs, outputs):
        given = [x.untyped_storage() for x in inputs]
        for storage in (x.untyped_storage() for x in outputs if x.is_meta):
            if storage not in self._storages and not any(storage is each for each in given):
                self._storages.add(storage)
                self.live_bytes += storage.nbytes()
                weakref.finalize(storage, self._free, storage.nbytes())
        self.peak_bytes = max(self.peak_bytes, self.live_bytes)

    def _free(self, size):
        self.live_bytes -= size


def _tensors(tree):
    return [x for x in tree_leaves(tree) if isinstance(x, torch.Tensor)]
