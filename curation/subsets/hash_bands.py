"""Which hashes are compared, when there are too many to compare all: locality-sensitive hashing by bit sampling.

A band is a few bits chosen at random. The hashes that agree in a band form a cell, and only they are compared.
"""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from pairsift.curation.images.perceptual import HASH_BYTES, MIRROR
from pairsift.curation.index.items import Positions

EXACT_UP_TO, CELL_SIZE = 100_000, 4096
# Of the pairs at the greatest distance, so many may share no cell. Every band copies each hash once more.
_MISSED, _MOST_BANDS = 0.01, 128
_BITS = 8 * HASH_BYTES
# A row of bit positions for each band.
Bands = NDArray[np.int64]


def choose_bands(hashes: int, distance: int) -> Bands:
    """For a few hashes, one band of no bits, which puts them all in one cell."""
    if hashes <= EXACT_UP_TO:
        return np.zeros((1, 0), np.int64)
    width = 1 + math.ceil(math.log2(hashes / CELL_SIZE))  # a cell holds the mirror images too
    agree = math.comb(_BITS - distance, width) / math.comb(_BITS, width)
    count, random = min(_MOST_BANDS, math.ceil(math.log(_MISSED, 1 - agree))), np.random.default_rng(0)
    return np.array([random.choice(_BITS, width, replace=False) for _ in range(count)])


def cells_of(hashes: NDArray[np.uint8], bands: Bands) -> NDArray[np.uint32]:
    """For each band, each hash's cell. No two bands share a cell."""
    bits, flips = np.unpackbits(hashes, axis=1), np.unpackbits(MIRROR)
    cells, weights = np.empty((len(bands), len(hashes)), np.uint32), 1 << np.arange(bands.shape[1], dtype=np.uint32)
    for number, band in enumerate(bands):
        keys = bits[:, band] @ weights
        cells[number] = np.minimum(keys, keys ^ (flips[band] @ weights)) * len(bands) + number
    return cells


def split(hashes: NDArray[np.uint8], cells: NDArray[np.uint32], bands: Bands) -> Iterator[Positions]:
    """The sets of rows to compare: each cell, or the parts of a crowded one, such as pictures of one layout make."""
    order, most = np.argsort(cells, kind="stable"), 4 * CELL_SIZE
    for rows in np.split(order, np.flatnonzero(np.diff(cells[order])) + 1):
        if len(rows) < 2:
            continue
        if len(rows) <= most or not bands.size:
            yield rows
            continue
        # Sorting keeps the closest together, and each band sorts by other bytes. Parts overlap, to link equal hashes.
        rolled = np.roll(hashes[rows], cells[rows[0]] % len(bands), axis=1)
        rows = rows[np.argsort(rolled.view(f"V{HASH_BYTES}").ravel(), kind="stable")]
        yield from (rows[start : start + most + 1] for start in range(0, len(rows), most))
