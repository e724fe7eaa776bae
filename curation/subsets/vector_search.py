"""Images whose embeddings are close. As in SemDeDup, only those of one cluster are compared."""

from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from pairsift.curation.index.clustering import (
    SAMPLE_PER_CLUSTER,
    Projection,
    Sample,
    nearest_centres,
    share_matrix,
    shared_matrix,
)
from pairsift.curation.index.exact import Floats, widened
from pairsift.curation.index.items import Positions
from pairsift.curation.index.vectors import Halves
from pairsift.curation.io.shuffle import BUCKET, Bucket, Shuffler
from pairsift.curation.io.tables import matrix_column, matrix_of, with_columns
from pairsift.curation.store.snapshot import Snapshot
from pairsift.curation.subsets.image_groups import ImageGroups, image_vectors, row_ids_in

EXACT_UP_TO = 20_000
# An image is a member of its nearest cluster, and visits the next ones.
_CLUSTER_SIZE, _PROBES, _BLOCK = 400, 3, 1024
# Clusters are drawn in the leading directions alone, which takes a quarter of the time.
_DIRECTIONS = 128


class _Clusters(NamedTuple):
    projection: Projection
    centres: Bucket


def better_twins(shuffler: Shuffler, dataset: Snapshot, images: ImageGroups, cosine: float) -> list[Bucket]:
    """For each group, its images that have one of a better `rank` within `cosine`: `row_id`, `twin` and `cosine`.

    An image has a row for each of its clusters in which there is one, with the nearest there.
    """
    clusters = None if images.count <= EXACT_UP_TO else _train(shuffler, dataset, images)
    buckets = len(images.buckets) if clusters else 1
    neighbourhoods = shuffler.shuffle(partial(_visits, dataset, clusters, buckets), images.buckets, buckets)
    return shuffler.shuffle(partial(_twins, cosine, images.starts), neighbourhoods, len(images.buckets))


def _train(shuffler: Shuffler, dataset: Snapshot, images: ImageGroups) -> _Clusters:
    count = max(_PROBES, min(images.count // _CLUSTER_SIZE, int(3 * images.count**0.5)))
    size = SAMPLE_PER_CLUSTER * count
    sample = Sample(shuffler, partial(_vectors_of, dataset), images.buckets, images.count, size, count)
    projection = Projection(sample.mean, np.linalg.eigh(sample.covariance)[1][:, -_DIRECTIONS:].astype(np.float32))
    return _Clusters(projection, share_matrix(shuffler, sample.centres(projection, count)))


def _vectors_of(dataset: Snapshot, images: Bucket) -> Halves:
    return image_vectors(dataset, row_ids_in(images.read()))


def _visits(dataset: Snapshot, clusters: _Clusters | None, buckets: int, images: Bucket) -> pa.Table:
    rows = images.read()
    vectors, nearest = image_vectors(dataset, row_ids_in(rows)), np.zeros((len(rows), 1), np.int64)
    if clusters:
        centres, blocks = shared_matrix(clusters.centres), np.array_split(vectors, 1 + len(vectors) // 8192)
        nearest = np.concatenate([nearest_centres(clusters.projection.apply(own), centres, _PROBES) for own in blocks])
    rows = rows.append_column("vector", matrix_column(vectors))
    return pa.concat_tables(
        with_columns(rows, cluster=own, is_member=np.full(len(own), probe == 0), **{BUCKET: own % buckets})
        for probe, own in enumerate(nearest.T)
    )


def _twins(cosine: float, starts: Positions, neighbourhoods: Bucket) -> pa.Table:
    rows = neighbourhoods.read()
    vectors, row_ids = matrix_of(rows["vector"], np.float16), row_ids_in(rows)
    ranks, clusters, is_member = (rows[name].to_numpy() for name in ("rank", "cluster", "is_member"))
    twins, cosines = np.zeros(len(rows), np.int64), np.zeros(len(rows), np.float32)
    order = np.lexsort((row_ids, ~is_member, clusters))
    for own in np.split(order, np.flatnonzero(np.diff(clusters[order])) + 1):
        nearest, cosines[own] = _nearest_better(vectors[own], ranks[own], int(is_member[own].sum()), cosine)
        twins[own] = row_ids[own[nearest]]
    found = {"row_id": row_ids, "twin": twins, "cosine": cosines, BUCKET: starts.searchsorted(row_ids, "right")}
    return pa.table(found).filter(cosines > 0)


def _nearest_better(vectors: Halves, ranks: Positions, members: int, cosine: float) -> tuple[Positions, Floats]:
    """The members come first, and each is compared with all the others. The cosine is 0 where none is close."""
    # A positive float32's bits sort as it does, so one maximum finds both the cosine and the twin.
    best = np.zeros(len(vectors), np.int64)
    for home in range(0, members, _BLOCK):
        resident = widened(vectors[home : min(members, home + _BLOCK)])
        for away in range(home, len(vectors), _BLOCK):
            cosines = (widened(vectors[away : away + _BLOCK]) @ resident.T).ravel()
            rows, columns = np.divmod(close := np.flatnonzero(cosines >= cosine), len(resident))
            bits = cosines[close].view(np.int32).astype(np.int64) << 32
            for own, twin in ((away + rows, home + columns), (home + columns, away + rows)):
                np.maximum.at(best, own, (bits | twin) * (ranks[twin] < ranks[own]))
    return best & 0xFFFFFFFF, (best >> 32).astype(np.int32).view(np.float32)
