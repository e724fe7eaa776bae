"""Clusters and short codes, in a space chosen for the queries.

An error in a stored vector matters only along the directions in which queries vary, and captions vary in
other directions than images do. So items are stretched by the queries' spread, queries are shrunk by it (which
keeps every inner product), and the codes are spent on the leading directions of the result.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

import faiss
import numpy as np
from numpy.typing import NDArray

from pairsift.curation.index.exact import Floats, threads_for
from pairsift.curation.index.items import Positions

Codes = NDArray[np.uint8]
# Added to the queries' spread in every direction, for the queries that the sample did not foresee.
SHRINKAGE = 0.1
_ID_BYTES = 8


class IndexSpec(NamedTuple):
    kind: Literal["ivf", "ivf-pq"]
    code_bytes: int
    clusters: int

    @property
    def width(self) -> int:
        """Dimensions kept: two for each 4-bit code, or one for each byte."""
        return 4 * self.code_bytes if self.kind == "ivf-pq" else self.code_bytes

    def memory(self, items: int, dimensions: int) -> int:
        padding = 31 * self.code_bytes * self.clusters  # codes are laid out in blocks of 32
        tables = 4 * self.width * (self.clusters + dimensions + 16) + 64 * self.clusters
        return int(1.01 * (items * (self.code_bytes + _ID_BYTES) + padding + tables))


def index_specs(items: int, dimensions: int) -> list[IndexSpec]:
    """From the smallest to the most accurate."""
    clusters = max(1, min(2 ** round(math.log2(2 * math.sqrt(items))), items // 40))
    sizes = [size for size in (8, 16, 32, 48, 64, 80, 128, 192) if 4 * size <= dimensions]
    return [*(IndexSpec("ivf-pq", size, clusters) for size in sizes), IndexSpec("ivf", dimensions, clusters)]


@dataclass
class Codec:
    mean: Floats
    for_items: Floats
    for_queries: Floats
    trained: Any  # an empty FAISS index

    @classmethod
    def train(cls, spec: IndexSpec, sample: Floats, queries: Floats) -> "Codec":
        mean = sample.mean(axis=0)
        for_items, for_queries = _projections(sample - mean, queries, spec.width)
        clusters = faiss.IndexFlatL2(spec.width)
        index: Any
        if spec.kind == "ivf-pq":
            index = faiss.IndexIVFPQ(
                clusters, spec.width, spec.clusters, 2 * spec.code_bytes, 4, faiss.METRIC_INNER_PRODUCT
            )
        else:
            eight_bits = faiss.ScalarQuantizer.QT_8bit
            index = faiss.IndexIVFScalarQuantizer(
                clusters, spec.width, spec.clusters, eight_bits, faiss.METRIC_INNER_PRODUCT
            )
        index.cp.spherical, index.cp.min_points_per_centroid = False, 1
        index.train((sample - mean) @ for_items)
        return cls(mean, for_items, for_queries, index)

    def save(self, folder: Path) -> None:
        arrays: dict[str, Any] = {"mean": self.mean, "for_items": self.for_items, "for_queries": self.for_queries}
        np.savez(folder / "codec.npz", trained=faiss.serialize_index(self.trained), **arrays)

    @classmethod
    def load(cls, folder: Path) -> "Codec":
        with (folder / "codec.npz").open("rb") as file, np.load(file) as saved:
            return cls(
                saved["mean"], saved["for_items"], saved["for_queries"], faiss.deserialize_index(saved["trained"])
            )

    @property
    def code_size(self) -> int:
        return int(self.trained.sa_code_size())

    def encode(self, vectors: Floats) -> Codes:
        codes: Codes = self.trained.sa_encode((vectors - self.mean) @ self.for_items)
        return codes

    def merge(self, codes: Codes) -> "CodeIndex":
        index: Any = faiss.clone_index(self.trained)
        for start in range(0, len(codes), 1 << 20):
            index.add_sa_codes(np.asarray(codes[start : start + (1 << 20)]))
        # Items joined their nearest cluster. Queries visit those with the highest inner product.
        clusters = faiss.IndexFlatIP(index.d)
        clusters.add(index.quantizer.reconstruct_n(0, index.nlist))
        searchable: Any = faiss.IndexIVFPQFastScan(index) if isinstance(index, faiss.IndexIVFPQ) else index
        searchable.quantizer, searchable.own_fields = clusters, False
        return CodeIndex(faiss.deserialize_index(faiss.serialize_index(searchable)), self.for_queries)


@dataclass
class CodeIndex:
    index: Any
    for_queries: Floats

    def candidates(self, queries: Floats, probes: int, count: int, selector: Any = None) -> Positions:
        settings = faiss.SearchParametersIVF()
        settings.nprobe, settings.sel = min(probes, self.index.nlist), selector
        with threads_for(queries):
            positions: Positions = self.index.search(queries @ self.for_queries, count, params=settings)[1]
        return positions

    def clusters_in_order(self, queries: Floats) -> Positions:
        """For each query, all clusters in the order in which a search visits them."""
        with threads_for(queries):
            order: Positions = self.index.quantizer.search(queries @ self.for_queries, self.index.nlist)[1]
        return order

    @cached_property
    def clusters(self) -> NDArray[np.int32]:
        """Each item's."""
        clusters, lists = np.zeros(self.index.ntotal, np.int32), self.index.invlists
        for cluster in filter(lists.list_size, range(self.index.nlist)):
            clusters[faiss.rev_swig_ptr(lists.get_ids(cluster), lists.list_size(cluster))] = cluster
        return clusters


def _projections(centred: Floats, queries: Floats, width: int) -> tuple[Floats, Floats]:
    dimensions = centred.shape[1]
    spread = (queries.T @ queries).astype(np.float64) / len(queries)
    values, axes = np.linalg.eigh(spread)
    stretch = np.sqrt(values.clip(0) + SHRINKAGE / dimensions)
    forward, inverse = axes * stretch, axes / stretch
    leading = np.linalg.eigh(forward.T @ (centred.T @ centred).astype(np.float64) @ forward)[1][:, -width:]
    # Every code has the same number of bits, so a rotation gives each the same share of the variance.
    rotation = np.linalg.qr(np.random.default_rng(0).standard_normal((width, width)))[0]
    return (forward @ leading @ rotation).astype(np.float32), (inverse @ leading @ rotation).astype(np.float32)
