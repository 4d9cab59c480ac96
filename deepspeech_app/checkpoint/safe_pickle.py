"""Reading a torch file that holds pickled objects, without running or importing anything.

Tensors are rebuilt, and every other object becomes a `Placeholder`.
"""

import pickle
import zipfile
from collections import OrderedDict
from types import ModuleType
from typing import IO, Any

import torch

from deepspeech_app.errors import UserError

OLD_TORCH_MAGIC = b"\x80\x02\x8a\nl\xfc\x9cF\xf9 j\xa8P\x19"  # before torch 1.6 there was no zip

_REBUILDERS = ("_rebuild_tensor", "_rebuild_tensor_v2", "_rebuild_parameter")


class Placeholder:
    """Stands in for any class or function that a file names, and records what it is given."""

    arguments: tuple[Any, ...] = ()
    state: Any = None

    def __new__(cls, *arguments: Any, **_: Any) -> "Placeholder":
        placeholder = super().__new__(cls)
        placeholder.arguments = arguments
        return placeholder

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        """A subclass of dict, whose items nothing here needs."""

    def extend(self, items: Any) -> None:
        """A subclass of list, likewise."""


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        # New functions and classes each time, so that the file cannot alter shared ones.
        if module == "torch._utils" and name in _REBUILDERS:
            return lambda *arguments: getattr(torch._utils, name)(*arguments)
        if (module, name) == ("collections", "OrderedDict") or name == "AttributeDict":
            return type(name, (OrderedDict,), {})
        return type("Placeholder", (Placeholder,), {})


def load_safely(file: IO[bytes], name: str) -> Any:
    """Load any torch file. `name` is for messages."""
    file.seek(0)
    if file.read(len(OLD_TORCH_MAGIC)) != OLD_TORCH_MAGIC:
        with zipfile.ZipFile(file) as archive:
            if any(member.endswith("constants.pkl") for member in archive.namelist()):
                raise UserError(f"{name} is a TorchScript program, not a checkpoint.")
    module = ModuleType("safe_pickle")
    vars(module).update(Unpickler=_Unpickler, load=lambda f, **k: _Unpickler(f, **k).load())
    file.seek(0)
    try:
        return torch.load(file, map_location="cpu", pickle_module=module, weights_only=False)
    except Exception as error:  # a broken pickle can raise nearly anything
        raise UserError(f"{name} is damaged, or is not a checkpoint.") from error


def unwrap(value: Any) -> Any:
    """OmegaConf's nodes and pickled enums, as the plain values that they held."""
    if not isinstance(value, Placeholder):
        return value
    state = value.state if isinstance(value.state, dict) else {}
    if "_content" in state or "_val" in state:
        return unwrap(state.get("_content", state.get("_val")))
    # An enum is pickled as its value, or as its class and its name.
    return unwrap(value.arguments[-1]) if value.arguments else state
