"""Nanopore signal in Bonito's layout, as a dataset."""

import logging
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from deepspeech_app.audio.samples import Samples
from deepspeech_app.clip import Clip, Part
from deepspeech_app.data.spans import Indices, Seconds
from deepspeech_app.errors import AudioError, UnreadableFileError, UserError
from deepspeech_app.storage.digests import is_sampled
from deepspeech_app.storage.files import file_digest
from deepspeech_app.text.alphabet import BLANK, Alphabet

log = logging.getLogger(__name__)

BASES = Alphabet((BLANK, "A", "C", "G", "T"))

_BLOCK = 8192  # rows checked at once, which bounds memory


@dataclass(frozen=True)
class Chunks:
    """A `Dataset` of equally long signals, and the bases in each."""

    folder: Path
    signals: NDArray[Any]  # [chunks, samples], memory-mapped
    references: NDArray[Any]  # [chunks, bases]: 1 to 4, then zeros
    lengths: Indices
    rows: Indices  # those in use
    rate: int
    is_indexed: bool = False  # indices.npy chose the rows
    fetch = None  # the arrays are always on this disk

    @property
    def durations(self) -> Seconds:
        """Each chunk's length in seconds."""
        return np.full(len(self.rows), self.signals.shape[1] / self.rate)

    def content_keys(self) -> Indices:
        return self.rows

    def signal(self, index: int) -> Samples:
        """A chunk's samples. Raises AudioError."""
        return as_signal(self.signals[self.rows[index]], "its signal")

    def clip(self, index: int) -> Clip:
        """A chunk as a clip, with its bases as the text."""
        row = self.rows.item(index)
        bases = self.references[row, : self.lengths[row]].astype(int).tolist()
        clip = row_clip(str(self.folder / "chunks.npy"), row, self.signals.shape[1] / self.rate)
        return clip._replace(text=BASES.decode(bases))

    def frames_needed(self) -> Indices:
        """For every chunk: a frame for each base, and a blank between two that are the same."""
        needed = self.lengths.copy()
        for rows, bases, is_real in _blocks(self.references, self.lengths):
            needed[rows] += ((bases[:, 1:] == bases[:, :-1]) & is_real[:, 1:]).sum(axis=1)
        return needed

    def fingerprint(self) -> torch.Tensor:
        """The signals' shape, a checksum of the references, and the digest of the signals."""
        checksum = zlib.crc32(self.lengths.tobytes())
        for _, bases, is_real in _blocks(self.references, self.lengths):
            checksum = zlib.crc32(bases[is_real].astype(np.uint8).tobytes(), checksum)
        if self.is_indexed:
            checksum = zlib.crc32(self.rows.tobytes(), checksum)
        digest = file_digest(str(self.folder / "chunks.npy"))
        return torch.tensor([*self.signals.shape, checksum, digest])

    def matches(self, stored: torch.Tensor) -> bool:
        """Whether these are the arrays that a checkpoint's fingerprint was taken of."""
        current = self.fingerprint()
        # Format versions 1 and 2 stored a checksum of a hundred signals, and no digest.
        if is_sampled(int(stored[-1])):
            sampled = self.signals[:: len(self.signals) // 100 + 1].astype(np.float32)
            current[-1] = zlib.crc32(sampled.tobytes())
        return current.equal(stored)


def row_clip(path: str, row: int, seconds: float) -> Clip:
    """The clip for one row of an array of signals."""
    return Clip(path, duration=seconds, part=Part(f"{path}[{row}]", (row,)))


def as_signal(row: NDArray[Any], name: str) -> Samples:
    """A row of an array as floats. Raises AudioError, which calls the row `name`."""
    signal = np.array(row, dtype=np.float32)
    if not np.isfinite(signal).all():
        raise AudioError(f"{name} holds values that are not finite numbers")
    return signal


def _blocks(
    references: NDArray[Any], lengths: Indices
) -> Iterator[tuple[slice, NDArray[Any], NDArray[np.bool_]]]:
    for start in range(0, len(references), _BLOCK):
        rows = slice(start, start + _BLOCK)
        yield rows, references[rows], np.arange(references.shape[1]) < lengths[rows, None]


def load_array(path: Path, *dimensions: int) -> NDArray[Any]:
    """Map a .npy file of numbers, which must have one of these numbers of dimensions."""
    try:
        array = np.load(path, mmap_mode="r", allow_pickle=False)
    except FileNotFoundError:
        raise UnreadableFileError(f"{path} does not exist.") from None
    except (OSError, ValueError, EOFError) as error:
        raise UserError(f"{path} is cut short, or is not a .npy file of numbers.") from error
    if not isinstance(array, np.ndarray) or array.dtype.kind not in "iuf":
        raise UserError(f"{path} must hold one array of integers or floats.")
    if array.ndim == 3 and array.shape[1] == 1:  # with Bonito's channel axis
        array = array[:, 0]
    if array.ndim not in dimensions or not array.size:
        wanted = " or ".join(map(str, dimensions))
        raise UserError(f"{path} has the shape {list(array.shape)}; it needs {wanted} dimensions.")
    return np.asarray(array)


def open_chunks(folder: Path, rate: int) -> Chunks:
    """Open a folder's arrays, and check that they agree."""
    signals = load_array(folder / "chunks.npy", 2)
    references = load_array(folder / "references.npy", 2)
    lengths = load_array(folder / "reference_lengths.npy", 1)
    if not len(signals) == len(references) == len(lengths):
        raise UserError(
            f"{folder}: chunks.npy has {len(signals)} rows, references.npy {len(references)} "
            f"and reference_lengths.npy {len(lengths)}. They must agree."
        )
    is_length = np.isin(lengths, range(references.shape[1] + 1))
    if not is_length.all():
        row = is_length.argmin()
        raise UserError(
            f"{folder / 'reference_lengths.npy'}[{row}] is {lengths[row]}, but a row of "
            f"references.npy holds 0 to {references.shape[1]} bases."
        )
    lengths = np.array(lengths, dtype=np.int64)
    for rows, bases, is_real in _blocks(references, lengths):
        is_valid = np.where(is_real, np.isin(bases, [1, 2, 3, 4]), bases == 0).all(axis=1)
        if not is_valid.all():
            row = rows.start + is_valid.argmin()
            raise UserError(
                f"{folder / 'references.npy'}[{row}] must be {lengths[row]} numbers from 1 to 4, "
                "as reference_lengths.npy says, and then zeros."
            )
    is_indexed = (folder / "indices.npy").exists()
    used = _listed(folder / "indices.npy", len(signals)) if is_indexed else np.arange(len(signals))
    return Chunks(folder, signals, references, lengths, used, rate, is_indexed)


def _listed(path: Path, count: int) -> Indices:
    """Bonito uses only the chunks that indices.npy lists, and drops numbers that are too high."""
    indices = load_array(path, 1)
    if ((indices < 0) | (indices != indices.round())).any() or not (indices < count).any():
        raise UserError(f"{path} must hold numbers of chunks, from 0 to {count - 1}.")
    if beyond := (indices >= count).sum():
        log.warning("%s: %d of its numbers are past the last chunk. Left out.", path, beyond)
    return indices[indices < count].astype(np.int64)
