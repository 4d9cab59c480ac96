"""A frozen encoder's outputs, worked out once for each clip and kept on disk."""

import hashlib
from functools import cached_property, partial
from importlib import metadata
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from deepspeech_app.config.model import PretrainedConfig
from deepspeech_app.models.device import has_fast_bf16
from deepspeech_app.models.pretrained.encoder import Encoder
from deepspeech_app.models.processor import cpu_capabilities
from deepspeech_app.storage.cache import Cache
from deepspeech_app.tensors import padded_length, to_device
from deepspeech_app.version import __version__

_VERSION = 3  # changes with any change to the encoder's arithmetic
_IS_FULL = (
    "The encoder cache in %s takes no more clips: %s. The rest are encoded again in each epoch, "
    "which is slower. See model.cache_gb and model.cache_dir."
)

Outputs = NDArray[np.float16]  # for one clip, flattened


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

    def __call__(self, waveforms: Tensor, lengths: Tensor) -> Tensor:
        """[batch, samples] on the CPU to [batch, frames, width] on the encoder's device."""
        encoder = self._encoder
        frames = encoder.output_frames(waveforms.shape[1])
        batch = torch.zeros(len(lengths), frames * encoder.width, dtype=torch.float16)
        for row, outputs in zip(batch, self.outputs(waveforms, lengths), strict=True):
            row[: len(outputs)] = torch.from_numpy(outputs)
        return to_device(batch, encoder.device).float().view(len(lengths), frames, -1)

    def outputs(self, waveforms: Tensor, lengths: Tensor) -> list[Outputs]:
        """Read each clip's outputs, or encode it and keep them."""
        outputs = []
        for waveform, length in zip(waveforms, lengths.tolist(), strict=True):
            key = self._identity + waveform[:length].numpy().tobytes()
            encode = partial(self._encode_clip, waveform[: max(length, 1)], length)
            outputs += self.cache.arrays(key, encode)
        return outputs

    def _encode_clip(self, waveform: Tensor, length: int) -> list[Outputs]:
        encoder = self._encoder
        extra = padded_length(len(waveform), encoder.device) - len(waveform)
        clip = to_device(functional.pad(waveform[None], (0, extra)), encoder.device)
        x = encoder.forward_frozen(clip, torch.tensor([length]), self._uses_bf16)
        return [x[:, : encoder.output_frames(len(waveform))].half().cpu().numpy().ravel()]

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
        digest = hashlib.sha256(repr([self._architecture, versions, *arithmetic]).encode())
        for weights in self._encoder.state_dict().values():
            digest.update(weights.cpu().contiguous().numpy().data)
        return digest.digest()
