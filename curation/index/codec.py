"""Clusters and short codes, in a space chosen for the queries.

An error in a stored vector matters only along the directions in which queries vary, and captions vary in
other directions than images do. So items are stretched by the queries' spread, queries are shrunk by it (which
keeps every inner product), and the codes are spent on the leading directions of the result.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

import faiss
import numpy as np
from numpy.typing import NDArray

from pairsift.curation.index.clustering import Projection, Sample
from pairsift.curation.index.exact import Floats, threads_for
from pairsift.curation.index.items import Positions
from pairsift.curation.index.vectors import Halves

Codes = NDArray[np.uint8]
# Added to the queries' spread in every direction, for the queries that the sample did not foresee.
SHRINKAGE = 0.1
_ID_BYTES, _CODE_TRAINING_ROWS = 8, 20_000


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
    def train(cls, spec: IndexSpec, sample: Sample, queries: Floats) -> Codec:
        for_items, for_queries = _projections(sample.covariance, queries, spec.width)
        projection, clusters = Projection(sample.mean, for_items), faiss.IndexFlatL2(spec.width)
        clusters.add(sample.centres(projection, spec.clusters))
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
        index.train(projection.apply(sample.first(_CODE_TRAINING_ROWS)))  # FAISS keeps the centres that it is given
        return cls(sample.mean, for_items, for_queries, index)

    def save(self, path: Path) -> None:
        arrays: dict[str, Any] = {"mean": self.mean, "for_items": self.for_items, "for_queries": self.for_queries}
        with path.open("wb") as file:
            np.savez(file, trained=faiss.serialize_index(self.trained), **arrays)

    @classmethod
    def load(cls, path: Path) -> Codec:
        with path.open("rb") as file, np.load(file) as saved:
            return cls(
                saved["mean"], saved["for_items"], saved["for_queries"], faiss.deserialize_index(saved["trained"])
            )

    @property
    def code_size(self) -> int:
        return int(self.trained.sa_code_size())

    def encode(self, vectors: Halves) -> Codes:
        codes: Codes = self.trained.sa_encode(Projection(self.mean, self.for_items).apply(vectors))
        return codes

    def clusters_of(self, codes: Codes) -> Positions:
        """A code begins with its cluster's number, lowest byte first."""
        size = self.trained.coarse_code_size()
        clusters: Positions = codes[:, :size] @ 256 ** np.arange(size)
        return clusters

    def lists(self, batches: Iterable[tuple[Codes, Positions]]) -> Any:
        """A FAISS index of those codes, each under its item's position."""
        index: Any = faiss.clone_index(self.trained)
        for codes, positions in batches:
            index.add_sa_codes(codes, positions)
        # Items joined their nearest cluster. Queries visit those with the highest inner product.
        clusters = faiss.IndexFlatIP(index.d)
        clusters.add(index.quantizer.reconstruct_n(0, index.nlist))
        searchable: Any = faiss.IndexIVFPQFastScan(index) if isinstance(index, faiss.IndexIVFPQ) else index
        searchable.quantizer, searchable.own_fields = clusters, False
        return faiss.deserialize_index(faiss.serialize_index(searchable))


@dataclass
class CodeIndex:
    index: Any
    for_queries: Floats

    def add_clusters(self, other: Any) -> None:
        """From an index whose clusters are all empty here. Their blocks of codes are copied as they are."""
        ours, theirs = self.index.invlists, other.invlists
        for cluster in filter(theirs.list_size, range(other.nlist)):
            ours.add_entries(cluster, theirs.list_size(cluster), theirs.get_ids(cluster), theirs.get_codes(cluster))
        self.index.ntotal += other.ntotal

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


def _projections(covariance: NDArray[np.float64], queries: Floats, width: int) -> tuple[Floats, Floats]:
    dimensions = len(covariance)
    spread = (queries.T @ queries).astype(np.float64) / len(queries)
    values, axes = np.linalg.eigh(spread)
    stretch = np.sqrt(values.clip(0) + SHRINKAGE / dimensions)
    forward, inverse = axes * stretch, axes / stretch
    leading = np.linalg.eigh(forward.T @ covariance @ forward)[1][:, -width:]
    # Every code has the same number of bits, so a rotation gives each the same share of the variance.
    rotation = np.linalg.qr(np.random.default_rng(0).standard_normal((width, width)))[0]
    return (forward @ leading @ rotation).astype(np.float32), (inverse @ leading @ rotation).astype(np.float32)
