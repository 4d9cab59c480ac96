"""A frozen encoder's outputs, worked out once for each clip and kept on disk."""

import hashlib
from collections.abc import Iterator
from functools import cached_property
from importlib import metadata
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from deepspeech_app.config.model import PretrainedConfig
from deepspeech_app.models.base import Joins
from deepspeech_app.models.device import has_fast_bf16
from deepspeech_app.models.pretrained.encoder import Encoder
from deepspeech_app.models.processor import cpu_capabilities
from deepspeech_app.storage.cache import Cache
from deepspeech_app.tensors import digest_of, padded_length, to_device
from deepspeech_app.version import __version__

_VERSION = 4  # changes with any change to the encoder's arithmetic
_IS_FULL = (
    "The encoder cache in %s takes no more clips: %s. The rest are encoded again in each epoch, "
    "which is slower. See model.cache_gb and model.cache_dir."
)

Outputs = NDArray[np.float16]  # [frames, width], for one clip


class CachedEncoder:
    """Runs an encoder clip by clip and in float16, so that a hit and a miss give the same bits."""

    def __init__(
        self, encoder: Encoder, config: PretrainedConfig, architecture: dict[str, Any]
    ) -> None:
        self._encoder = encoder
        self._allows_bf16 = config.allow_bf16
        self._architecture = architecture
        # Every epoch needs every entry, so evicting this run's own would only cause misses.
        self.cache = Cache("encoder", config.cache_gb, _IS_FULL, config.cache_dir, evicts_own=False)

    def __call__(self, waveforms: Tensor, lengths: Tensor, joins: Joins = ()) -> Tensor:
        """[batch, samples] on the CPU to [batch, frames, width] on the encoder's device.

        Joined clips are encoded apart, so that a clip's entry serves whatever its neighbours are.
        """
        encoder = self._encoder
        frames = encoder.output_frames(waveforms.shape[1])
        batch = np.zeros((len(lengths), frames, encoder.width), np.float16)
        for row, start, clip in _clips(waveforms, lengths, joins):
            outputs = self.outputs(clip)
            row_frames = encoder.output_frames(int(lengths[row]))
            place = batch[row, start // encoder.frame_samples : row_frames]
            place[: len(outputs)] = outputs[: len(place)]
            # A clip's last samples fill no frame. The next clip begins within two frames.
            place[len(outputs) :][:2] = outputs[-1]
        return to_device(torch.from_numpy(batch), encoder.device).float()

    def fill(self, waveforms: Tensor, lengths: Tensor, joins: Joins = ()) -> None:
        """Encode those of a batch's clips that are not cached yet."""
        for _, _, clip in _clips(waveforms, lengths, joins):
            self.outputs(clip)

    def outputs(self, clip: Tensor) -> Outputs:
        """Read one clip's outputs, or encode it and keep them."""
        key = self._identity + clip.numpy().tobytes()
        outputs: Outputs = self.cache.arrays(key, lambda: [self.encode(clip)])[0]
        return outputs

    def encode(self, clip: Tensor) -> Outputs:
        """Run the encoder on one clip, whatever the cache holds."""
        encoder = self._encoder
        extra = padded_length(max(len(clip), 1), encoder.device) - len(clip)
        padded = to_device(functional.pad(clip[None], (0, extra)), encoder.device)
        x = encoder.forward_frozen(padded, torch.tensor([len(clip)]), self._uses_bf16)
        return x[0, : encoder.output_frames(len(clip))].half().cpu().numpy()

    @cached_property
    def _uses_bf16(self) -> bool:
        return self._allows_bf16 and has_fast_bf16(self._encoder.device)

    @cached_property
    def _identity(self) -> bytes:
        """A hash of all that a clip's outputs depend on, besides its samples."""
        device = self._encoder.device
        processor = torch.cuda.get_device_name() if device.type == "cuda" else cpu_capabilities()
        versions = [metadata.version("torch"), metadata.version("transformers"), __version__]
        arithmetic = [torch.get_num_threads(), self._uses_bf16, _VERSION, device.type, processor]
        weights = digest_of(self._encoder.state_dict())
        return hashlib.sha256(
            repr([self._architecture, versions, arithmetic, weights]).encode()
        ).digest()


def _clips(waveforms: Tensor, lengths: Tensor, joins: Joins) -> Iterator[tuple[int, int, Tensor]]:
    """Each clip of a batch, after its row and its first sample."""
    for row, length in enumerate(lengths.tolist()):
        edges = [0, *(joins[row] if joins else ()), length]
        for start, end in pairwise(edges):
            yield row, start, waveforms[row, start:end]
