"""A compact column of strings. A list spends about 60 bytes on each, besides its characters."""

from array import array
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import overload

_ERRORS = "surrogatepass"  # a file name need not be valid Unicode


class Strings(Sequence[str]):
    """A list of strings in one buffer, which can only grow."""

    def __init__(self) -> None:
        self._data = bytearray()
        self._bounds = array("q", [0])

    def append(self, text: str) -> None:
        """Add a string at the end."""
        self._data += text.encode("utf-8", _ERRORS)
        self._bounds.append(len(self._data))

    def __len__(self) -> int:
        return len(self._bounds) - 1

    @overload
    def __getitem__(self, index: int) -> str: ...

    @overload
    def __getitem__(self, index: slice) -> list[str]: ...

    def __getitem__(self, index: int | slice) -> str | list[str]:
        if isinstance(index, slice):
            return [self[row] for row in range(len(self))[index]]
        row = index if index >= 0 else range(len(self))[index]
        return self._data[self._bounds[row] : self._bounds[row + 1]].decode("utf-8", _ERRORS)

    def __iter__(self) -> Iterator[str]:
        data = self._data
        return (data[start:end].decode("utf-8", _ERRORS) for start, end in pairwise(self._bounds))
