"""K-means on a sample of vectors that is spread over workers."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import faiss
import numpy as np
import pyarrow as pa

from pairsift.curation.index.exact import Floats, widened
from pairsift.curation.index.items import Positions
from pairsift.curation.index.vectors import Halves
from pairsift.curation.io.shuffle import BUCKET, Bucket, Shuffler
from pairsift.curation.io.tables import matrix_column, matrix_of

SAMPLE_PER_CLUSTER = 40
_ROUNDS = 10
# A task compares about this many vectors with centres.
COMPARISONS_IN_TASK = 100_000_000


class Projection(NamedTuple):
    mean: Floats
    matrix: Floats

    def apply(self, vectors: Halves) -> Floats:
        return (widened(vectors) - self.mean) @ self.matrix


class Sample:
    """Vectors in a random order, in buckets of even size."""

    def __init__[Task](
        self,
        shuffler: Shuffler,
        read: Callable[[Task], Halves],
        tasks: Sequence[Task],
        total: int,
        size: int,
        clusters: int,
    ) -> None:
        """About `size` of the `total` vectors that `read` gives for the tasks."""
        count = 1 << (size * clusters // COMPARISONS_IN_TASK).bit_length()
        self._shuffler = shuffler
        self.buckets = shuffler.shuffle(partial(_draw, read, size / total, count), list(enumerate(tasks)), count)
        # With a 1 beside each vector, one product holds their count, their sum and their second moments.
        sums = sum(matrix_of(own.read()["sums"], np.float64) for own in shuffler.map(_moments, self.buckets))
        moments = np.asarray(sums) / np.asarray(sums)[-1, -1]
        self.mean: Floats = moments[-1, :-1].astype(np.float32)
        self.covariance = moments[:-1, :-1] - np.outer(moments[-1, :-1], moments[-1, :-1])

    def first(self, count: int) -> Halves:
        found: list[Halves] = []
        for bucket in self.buckets:
            if (missing := count - sum(map(len, found))) > 0:
                rows = bucket.read()
                found.append(_vectors(rows.take(np.argsort(rows["draw"].to_numpy())[:missing])))
        return np.concatenate(found)

    def centres(self, projection: Projection, count: int) -> Floats:
        centres = projection.apply(self.first(count))
        points = self._shuffler.map(partial(_projected, projection), self.buckets)
        for _ in range(_ROUNDS):
            shared, sums = share_matrix(self._shuffler, centres), np.zeros((count, centres.shape[1] + 1))
            for bucket in self._shuffler.map(partial(_cluster_sums, shared), points):
                rows = bucket.read()
                sums[rows["cluster"].to_numpy()] += matrix_of(rows["sums"], np.float32)
            filled = sums[:, -1] > 0
            centres[filled] = sums[filled, :-1] / sums[filled, -1:]
        return centres


def share_matrix(shuffler: Shuffler, matrix: Floats) -> Bucket:
    return shuffler.share(pa.table({"row": matrix_column(matrix)}))


def shared_matrix(bucket: Bucket) -> Floats:
    return matrix_of(bucket.read()["row"], np.float32)


def nearest_centres(points: Floats, centres: Floats, count: int) -> Positions:
    nearest: Positions = faiss.knn(points, centres, count)[1]
    return nearest


def _draw[Task](read: Callable[[Task], Halves], share: float, buckets: int, numbered: tuple[int, Task]) -> pa.Table:
    vectors, random = read(numbered[1]), np.random.default_rng(numbered[0])
    rows = np.flatnonzero((draws := random.random(len(vectors))) < share)
    targets = random.integers(buckets, size=len(rows))
    return pa.table({"vector": matrix_column(vectors[rows]), "draw": draws[rows], BUCKET: targets})


def _vectors(rows: pa.Table) -> Halves:
    return matrix_of(rows["vector"], np.float16)


def _with_ones(points: Floats) -> Floats:
    return np.column_stack([points, np.ones(len(points), np.float32)])


def _moments(bucket: Bucket) -> pa.Table:
    vectors = _vectors(bucket.read())
    sums = np.zeros((vectors.shape[1] + 1,) * 2)
    for start in range(0, len(vectors), 4096):
        block = _with_ones(widened(vectors[start : start + 4096]))
        sums += block.T @ block
    return pa.table({"sums": matrix_column(sums)})


def _projected(projection: Projection, bucket: Bucket) -> pa.Table:
    vectors = _vectors(bucket.read())
    blocks = np.array_split(vectors, 1 + len(vectors) // 4096)
    return pa.table({"row": matrix_column(np.concatenate([projection.apply(block) for block in blocks]))})


def _cluster_sums(centres: Bucket, bucket: Bucket) -> pa.Table:
    from scipy.sparse import csr_array

    points = shared_matrix(bucket)
    clusters, members = np.unique(nearest_centres(points, shared_matrix(centres), 1)[:, 0], return_inverse=True)
    ones = np.ones(len(points), np.float32)
    belonging = csr_array((ones, (members, np.arange(len(points)))), (len(clusters), len(points)))
    sums = np.column_stack([belonging @ points, belonging @ ones])
    return pa.table({"cluster": clusters, "sums": matrix_column(sums)})
