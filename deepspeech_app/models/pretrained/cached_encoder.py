"""A frozen encoder's outputs, worked out once for each clip and kept on disk."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from importlib import metadata
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from deepspeech_app.config.model import PretrainedConfig
from deepspeech_app.config.train import Precision
from deepspeech_app.models.base import Audio
from deepspeech_app.models.device import frozen_precision
from deepspeech_app.models.pretrained.encoder import Encoder
from deepspeech_app.models.processor import cpu_capabilities, giving_memory_back
from deepspeech_app.storage.cache import Cache
from deepspeech_app.tensors import digest_of, padded_length, to_device
from deepspeech_app.version import __version__

_VERSION = 4  # changes with any change to the encoder's arithmetic
_BATCH_SAMPLES = 2**19  # on an accelerator: 33 s, which keeps a small one busy
_MAX_BATCH_ROWS = 16
_IS_FULL = (
    "The encoder cache in %s takes no more clips: %s. The rest are encoded again in each epoch, "
    "which is slower. See model.cache_gb and model.cache_dir."
)

Outputs = NDArray[np.float16]  # [frames, width], for one clip


class CachedEncoder:
    """Runs an encoder so that a hit and a miss give the same bits.

    The outputs are rounded to float16, and a clip's length alone decides its batch's shape.
    """

    def __init__(
        self, encoder: Encoder, config: PretrainedConfig, architecture: dict[str, Any]
    ) -> None:
        self._encoder = encoder
        self._allows_half = config.allow_bf16
        self._architecture = architecture
        # Every epoch needs every entry, so evicting this run's own would only cause misses.
        self.cache = Cache("encoder", config.cache_gb, _IS_FULL, config.cache_dir, evicts_own=False)

    def __call__(self, audio: Audio) -> Tensor:
        """[batch, samples] on the CPU to [batch, frames, width] on the encoder's device.

        Joined clips are encoded apart, so that a clip's entry serves whatever its neighbours are.
        """
        encoder = self._encoder
        frames = encoder.output_frames(audio.waveforms.shape[1])
        batch = np.zeros((len(audio.lengths), frames, encoder.width), np.float16)
        clips = list(_clips(audio))
        found = dict(self.outputs(clip for _, _, clip in clips))
        for number, (row, start, _) in enumerate(clips):
            outputs = found[number]
            row_frames = encoder.output_frames(int(audio.lengths[row]))
            place = batch[row, start // encoder.frame_samples : row_frames]
            place[: len(outputs)] = outputs[: len(place)]
            # A clip's last samples fill no frame. The next clip begins within two frames.
            place[len(outputs) :][:2] = outputs[-1]
        return to_device(torch.from_numpy(batch), encoder.device).float()

    def fill(self, batches: Iterable[Audio]) -> None:
        """Encode those of the batches' clips that are not cached yet."""
        for _ in self.outputs(clip for audio in batches for _, _, clip in _clips(audio)):
            pass

    def outputs(self, clips: Iterable[Tensor]) -> Iterator[tuple[int, Outputs]]:
        """Read or encode the clips. Gives each one's number and its outputs, in any order.

        A clip that is not cached waits until enough others of its shape make a batch.
        """
        waiting: dict[tuple[int, int], dict[int, Tensor]] = defaultdict(dict)
        for number, clip in enumerate(clips):
            if found := self.cache.find(self._key(clip)):
                yield number, found[0]
                continue
            shape = self._batch_shape(clip)
            waiting[shape][number] = clip.clone()  # a view would keep its whole batch
            if len(waiting[shape]) == shape[0]:
                yield from self._encode_and_keep(waiting.pop(shape))
        for group in waiting.values():
            yield from self._encode_and_keep(group)

    def encode(self, clips: Sequence[Tensor]) -> list[Outputs]:
        """Run the encoder on up to a batch of clips of one shape, whatever the cache holds."""
        encoder = self._encoder
        rows, samples = self._batch_shape(clips[0])
        waveforms = torch.zeros(rows, samples)
        lengths = torch.full([rows], samples)  # spare rows are silent
        for row, clip in enumerate(clips):
            waveforms[row, : len(clip)] = clip
            lengths[row] = len(clip)
        with giving_memory_back():
            waveforms = to_device(waveforms, encoder.device)
            x = encoder.forward_frozen(waveforms, lengths, self._precision)
        batch = x[: len(clips)].half().cpu().numpy()
        return [batch[row, : encoder.output_frames(len(clip))] for row, clip in enumerate(clips)]

    def _encode_and_keep(self, clips: dict[int, Tensor]) -> Iterator[tuple[int, Outputs]]:
        encoded = self.encode(list(clips.values()))
        for (number, clip), outputs in zip(clips.items(), encoded, strict=True):
            self.cache.keep(self._key(clip), [outputs])
            yield number, outputs

    def batch_rows(self, samples: int) -> int:
        """How many clips of this length are encoded at once. A CPU gains nothing from several."""
        device = self._encoder.device
        if device.type == "cpu":
            return 1
        return int(np.clip(_BATCH_SAMPLES // padded_length(samples, device), 1, _MAX_BATCH_ROWS))

    def _batch_shape(self, clip: Tensor) -> tuple[int, int]:
        samples = max(len(clip), 1)
        return self.batch_rows(samples), padded_length(samples, self._encoder.device)

    def _key(self, clip: Tensor) -> bytes:
        return self._identity + clip.numpy().tobytes()

    @cached_property
    def _precision(self) -> Precision:
        return frozen_precision(self._encoder.device) if self._allows_half else Precision.fp32

    @cached_property
    def _identity(self) -> bytes:
        """A hash of all that a clip's outputs depend on, besides its samples."""
        device = self._encoder.device
        processor = torch.cuda.get_device_name() if device.type == "cuda" else cpu_capabilities()
        versions = [metadata.version("torch"), metadata.version("transformers"), __version__]
        threads = torch.get_num_threads() if device.type == "cpu" else None
        arithmetic = [threads, self._precision.name, _VERSION, device.type, processor]
        weights = digest_of(self._encoder.state_dict())
        return hashlib.sha256(
            repr([self._architecture, versions, arithmetic, weights]).encode()
        ).digest()


def _clips(audio: Audio) -> Iterator[tuple[int, int, Tensor]]:
    """Each clip of a batch, after its row and its first sample."""
    waveforms, lengths, joins = audio
    for row, length in enumerate(lengths.tolist()):
        edges = [0, *(joins[row] if joins else ()), length]
        for start, end in pairwise(edges):
            yield row, start, waveforms[row, start:end]
