"""Float16 vectors that lie in several files, read as one array."""

from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Halves = NDArray[np.float16]


class StackedVectors:
    """Offers what a search needs of an array: its length, a slice, and some of its rows."""

    def __init__(self, parts: list[Halves]) -> None:
        self._parts, self._starts = parts, np.cumsum([0, *map(len, parts)])
        self.shape, self.nbytes = (int(self._starts[-1]), parts[0].shape[1]), sum(part.nbytes for part in parts)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> Halves:
        pieces = self._pieces(*rows.indices(len(self))[:2])
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)

    def first(self, count: int) -> StackedVectors:
        return StackedVectors(self._pieces(0, count))

    def take(self, rows: NDArray[np.int64], axis: int = 0) -> Halves:
        """The rows must be sorted."""
        if len(self._parts) == 1:
            return self._parts[0].take(rows, axis)
        taken, bounds = np.empty((len(rows), self.shape[1]), np.float16), rows.searchsorted(self._starts).tolist()
        for part, first, start, stop in zip(self._parts, self._starts.tolist(), bounds, bounds[1:], strict=False):
            if start < stop:
                part.take(rows[start:stop] - first, axis, taken[start:stop], "clip")
        return taken

    def _pieces(self, start: int, stop: int) -> list[Halves]:
        first, last = int(self._starts.searchsorted(start, "right")) - 1, int(self._starts.searchsorted(stop))
        parts = zip(self._parts[first:last], self._starts[first:last], strict=False)
        return [part[max(0, start - own) : stop - own] for part, own in parts] or [self._parts[0][:0]]


Vectors = Halves | StackedVectors


def mapped(path: Path) -> pa.Buffer:
    """Unlike NumPy's, this mapping keeps no descriptor open."""
    with pa.memory_map(str(path)) as file:
        return file.read_buffer()


def mapped_vectors(path: Path, dimensions: int) -> Halves:
    return np.frombuffer(mapped(path), np.float16).reshape(-1, dimensions)
