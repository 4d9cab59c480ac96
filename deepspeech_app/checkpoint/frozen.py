"""Weights that never change. A run's folder holds them once, and its checkpoints name that file."""

from dataclasses import dataclass
from functools import cached_property

from torch import Tensor

from deepspeech_app.checkpoint.contents import Contents
from deepspeech_app.checkpoint.format import read_checkpoint
from deepspeech_app.errors import DamagedFileError, UserError
from deepspeech_app.storage.store import Store
from deepspeech_app.tensors import digest_of

FROZEN_PREFIX = "deepspeech_frozen_"
_KEY = "frozen"  # of the digest, in a file that lacks the weights
_DIGITS = 16


def _file_name(digest: str) -> str:
    return f"{FROZEN_PREFIX}{digest}.pt"


@dataclass
class FrozenWeights:
    """A model's constant weights, which may be none."""

    weights: dict[str, Tensor]

    @classmethod
    def of(cls, state: dict[str, Tensor]) -> "FrozenWeights":
        """Take them in the form in which they are stored."""
        return cls({name: _compact(tensor) for name, tensor in state.items()})

    @cached_property
    def _digest(self) -> str:
        return digest_of(self.weights)[:_DIGITS]

    @property
    def name(self) -> str:
        """Their file's name, which follows from their values."""
        return _file_name(self._digest)

    @property
    def contents(self) -> Contents:
        """What their file holds."""
        return {"digest": self._digest, "state_dict": self.weights}

    def named_in(self, contents: Contents) -> Contents:
        """A checkpoint or model that names their file."""
        return contents | {_KEY: self._digest} if self.weights else contents

    def included_in(self, contents: Contents) -> Contents:
        """A model that needs no other file."""
        return contents | {"state_dict": self.weights | contents["state_dict"]}


def with_frozen_weights(contents: Contents, store: Store, name: str) -> Contents:
    """The contents of a store's file, with the weights of any frozen file that it names."""
    if _KEY not in contents:
        return contents
    contents = dict(contents)
    digest = contents.pop(_KEY)
    needer = f"{store.address}/{name}"
    # A digest is read from a file, and must not lead out of the folder.
    if not (isinstance(digest, str) and digest.isalnum()):
        raise DamagedFileError(f"{needer} is damaged.")
    wanted = _file_name(digest)
    advice = "Copy that file from the run's folder. Only a finished run's best model needs none."
    try:
        with store.get(wanted) as file:
            frozen = read_checkpoint(file, wanted)
    except FileNotFoundError as error:
        raise UserError(f"{needer} needs its encoder, {wanted}, beside it. {advice}") from error
    except DamagedFileError as error:  # not passed on, since older checkpoints need it too
        raise UserError(f"{needer} needs its encoder, and {error} Restore that file.") from error
    if frozen.get("digest") != digest:
        raise UserError(f"{needer} needs its encoder, and {wanted} holds other weights. {advice}")
    return FrozenWeights(frozen["state_dict"]).included_in(contents)


def _compact(tensor: Tensor) -> Tensor:
    """Many published weights are float16 values, so storing them as that loses nothing."""
    half = tensor.half()
    return (half if half.to(tensor.dtype).equal(tensor) else tensor).cpu()
