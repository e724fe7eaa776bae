"""Exact inner-product search over float16 vectors, a block at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import faiss
import numpy as np
from numpy.typing import NDArray

from pairsift.curation.index.items import Positions
from pairsift.curation.index.vectors import Halves, Vectors

Floats = NDArray[np.float32]
# Scores and positions for each query, best first. A missing hit has position -1.
Neighbours = tuple[Floats, Positions]
_HALF = faiss.ScalarQuantizer.QT_fp16
# Up to this many queries are bound by memory, so they read the halves as they are, in blocks that stay in the cache.
_FEW_QUERIES, _CACHED_BLOCK = 8, 2048


@contextmanager
def threads_for(queries: Floats) -> Iterator[None]:
    """For a few queries, waking FAISS's threads costs more than they save, and far more on a busy machine."""
    threads = faiss.omp_get_max_threads()
    faiss.omp_set_num_threads(1 if len(queries) <= _FEW_QUERIES else threads)
    try:
        yield
    finally:
        faiss.omp_set_num_threads(threads)


def widened(vectors: Halves) -> Floats:
    """Four times as fast as NumPy's conversion."""
    codec: Any = faiss.ScalarQuantizer(vectors.shape[1], _HALF)
    floats: Floats = codec.decode(np.ascontiguousarray(vectors).view(np.uint8))
    return floats


def scan(vectors: Vectors, queries: Floats, k: int, among: Positions | None = None) -> Neighbours:
    """`among` has the sorted positions of the vectors to search, if not all."""
    best, few = faiss.ResultHeap(len(queries), k, keep_max=True), len(queries) <= _FEW_QUERIES
    step, flat = _CACHED_BLOCK if few else 16_384, _flat_index(vectors)
    for start in range(0, len(vectors if among is None else among), step):
        rows = None if among is None else among[start : start + step]
        block = vectors[start : start + step] if rows is None else vectors.take(rows, axis=0)
        if few:
            scores, positions = _search(flat, block, queries, min(k, len(block)))
        else:
            scores, positions = faiss.knn(queries, widened(block), min(k, len(block)), faiss.METRIC_INNER_PRODUCT)
        best.add_result(scores, positions + start if rows is None else rows[positions])
    best.finalize()
    return best.D, best.I


def rescore(vectors: Vectors, queries: Floats, candidates: Positions, k: int) -> Neighbours:
    scores, positions = np.full((len(queries), k), -np.inf, np.float32), np.full((len(queries), k), -1, np.int64)
    flat = _flat_index(vectors)
    for row, own in enumerate(candidates):
        if len(found := np.sort(own[(own >= 0) & (own < len(vectors))])):
            exact, order = _search(flat, vectors.take(found, axis=0), queries[row : row + 1], min(k, len(found)))
            scores[row, : order.size], positions[row, : order.size] = exact[0], found[order[0]]
    return scores, positions


def _flat_index(vectors: Vectors) -> Any:
    return faiss.IndexScalarQuantizer(vectors.shape[1], _HALF, faiss.METRIC_INNER_PRODUCT)


def _search(flat: Any, vectors: Halves, queries: Floats, k: int) -> Neighbours:
    flat.reset()
    with threads_for(queries):
        flat.add_sa_codes(np.ascontiguousarray(vectors).view(np.uint8))
        found: Neighbours = flat.search(queries, k)
    return found


def inner_products(vectors: Vectors, query: Floats) -> Floats:
    """Of one query with every vector."""
    starts = range(0, len(vectors), _CACHED_BLOCK // 8)
    return np.concatenate([np.zeros(0, np.float32), *(widened(vectors[n : n + starts.step]) @ query for n in starts)])
