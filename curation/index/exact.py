"""Exact inner-product search over float16 vectors, a block at a time."""

import warnings

import faiss
import numpy as np
import torch
from numpy.typing import NDArray

from pairsift.curation.index.items import Halves

Floats = NDArray[np.float32]
Positions = NDArray[np.int64]
# Scores and positions for each query, best first. A missing hit has position -1.
Neighbours = tuple[Floats, Positions]

warnings.filterwarnings("ignore", "The given NumPy array is not writable", module=__name__)


def widened(vectors: Halves) -> Floats:
    return torch.from_numpy(np.asarray(vectors)).float().numpy()  # ten times as fast as NumPy's conversion


def scan(vectors: Halves, queries: Floats, k: int) -> Neighbours:
    best = faiss.ResultHeap(len(queries), k, keep_max=True)
    step = 1024 if len(queries) < 20 else 16_384  # a few queries are bound by memory, so stay in the cache
    for start in range(0, len(vectors), step):
        block = widened(vectors[start : start + step])
        scores, positions = faiss.knn(queries, block, min(k, len(block)), faiss.METRIC_INNER_PRODUCT)
        best.add_result(scores, positions + start)
    best.finalize()
    return best.D, best.I


def rescore(vectors: Halves, queries: Floats, candidates: Positions, k: int) -> Neighbours:
    scores = np.full((len(queries), k), -np.inf, np.float32)
    positions = np.full((len(queries), k), -1, np.int64)
    for row, query in enumerate(queries):
        found = candidates[row][(candidates[row] >= 0) & (candidates[row] < len(vectors))]
        exact = torch.mv(torch.from_numpy(vectors.take(found, axis=0)).float(), torch.from_numpy(query)).numpy()
        order = np.argsort(-exact)[:k]
        scores[row, : len(order)], positions[row, : len(order)] = exact[order], found[order]
    return scores, positions
