"""Searching only the items that pass a filter."""

import faiss
import numpy as np
from numpy.typing import NDArray

from pairsift.curation.index.approximate import effort_for
from pairsift.curation.index.codec import CodeIndex
from pairsift.curation.index.exact import Floats, Neighbours, rescore, scan
from pairsift.curation.index.items import Positions
from pairsift.curation.index.vectors import Vectors
from pairsift.curation.store.column_cache import Mask, Ordinals
from pairsift.schemas.index import Tuning

# Up to this many passing items, reading them all takes no longer than a search of the codes.
EXACT_UP_TO = 30_000
# A filter can pass only items that are far from the query, whose scores lie closer together than the tuning found.
_DEEPER = 3


def first_pairs(numbers: NDArray[np.int32], mask: Mask) -> Ordinals:
    """For each item, its first pair in the mask, or -1. `numbers` has each pair's item."""
    ordinals = np.flatnonzero(mask & (numbers >= 0))
    firsts = np.full(numbers.max(initial=-1) + 1, len(mask))
    np.minimum.at(firsts, numbers[ordinals], ordinals)
    return np.where(firsts < len(mask), firsts, -1)


def search_allowed(
    codes: CodeIndex | None, vectors: Vectors, tuning: Tuning, queries: Floats, k: int, allowed: NDArray[np.bool_]
) -> Neighbours:
    """`allowed` has a value for each vector. The codes can have more items than that."""
    positions = np.flatnonzero(allowed)
    if codes is None or not tuning.probes or len(positions) <= EXACT_UP_TO:
        return scan(vectors, queries, k, positions)
    probes, depth = effort_for(tuning, k)
    bits = np.packbits(allowed, bitorder="little")
    selector = faiss.IDSelectorBitmap(len(bits), faiss.swig_ptr(bits))
    candidates = codes.candidates(queries, _probes_among(codes, positions, queries, probes), _DEEPER * depth, selector)
    return rescore(vectors, queries, candidates, k)


def _probes_among(codes: CodeIndex, positions: Positions, queries: Floats, probes: int) -> int:
    """How many clusters hold as many passing items as a search with no filter would visit."""
    index = codes.index
    passing = np.bincount(codes.clusters[positions], minlength=index.nlist)
    visited = passing[codes.clusters_in_order(queries)].cumsum(axis=1)
    return max(probes, int((visited < probes / index.nlist * index.ntotal).sum(axis=1).max()) + 1)
