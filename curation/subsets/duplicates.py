"""Images that are copies or near-copies of each other, across all shards."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import faiss
import numpy as np
import pyarrow as pa

from pairsift.curation.index.exact import scan, widened
from pairsift.curation.index.items import Halves, Positions, all_items, rows_by_shard
from pairsift.curation.store.dataset import Dataset

EXACT_UP_TO = 20_000
_CLUSTER_SIZE, _PROBES, _BLOCK = 1000, 3, 4096


def find_copies(connection: duckdb.DuckDBPyConnection, dataset: Dataset, pool: str, cosine: float) -> None:
    """Make the table `copies(image_id, original, exact)` from the pairs in `pool`. An original ranks above its copy."""
    connection.execute(f"""
        CREATE TEMP TABLE images AS SELECT *, first(image_id) OVER (PARTITION BY bytes ORDER BY rank) AS original FROM (
            SELECT image_id, min(place) AS place, coalesce(min(sha256), 'id ' || image_id) AS bytes, row_number() OVER (
                ORDER BY max(similarity) DESC NULLS LAST, max(original_width::BIGINT * original_height) DESC, image_id
            ) AS rank
            FROM {pool} GROUP BY image_id
        );
        CREATE TEMP TABLE copies AS SELECT image_id, original, true AS exact FROM images WHERE image_id != original
    """)
    distinct = connection.execute(
        "SELECT place, rank FROM images WHERE image_id = original ORDER BY place"
    ).fetchnumpy()
    places, ranks = np.asarray(distinct["place"]), np.asarray(distinct["rank"])
    if cosine == 1 or not len(places):
        return
    with TemporaryDirectory(prefix="pairsift-") as scratch:
        with (path := Path(scratch, "vectors")).open("wb") as file:
            file.writelines(vectors.tobytes() for _, vectors in _image_vectors(dataset, places))
        twins = better_twins(np.memmap(path, np.float16, "r").reshape(len(places), -1), ranks, cosine)
    connection.register("twins", pa.table({"place": places[twins >= 0], "rank": twins[twins >= 0]}))
    connection.execute("""
        INSERT INTO copies SELECT own.image_id, better.image_id, false
        FROM twins JOIN images own ON own.place = twins.place JOIN images better ON better.rank = twins.rank
    """)


def better_twins(vectors: Halves, ranks: Positions, cosine: float) -> Positions:
    """For each vector, the best rank among those within `cosine` of it if that beats its own, and otherwise -1.

    As in SemDeDup, only vectors of one cluster are compared. Each also visits the next nearest clusters.
    """
    best = ranks.copy()
    for members, visitors in _neighbourhoods(vectors):
        for home in np.array_split(members, -(-len(members) // _BLOCK)):
            resident = widened(vectors[home])
            for away in np.array_split(visitors, -(-len(visitors) // _BLOCK)):
                rows, columns = np.divmod(np.flatnonzero(widened(vectors[away]) @ resident.T >= cosine), len(home))
                np.minimum.at(best, away[rows], ranks[home[columns]])
                np.minimum.at(best, home[columns], ranks[away[rows]])
    return np.where(best < ranks, best, -1)


def _neighbourhoods(vectors: Halves) -> Iterator[tuple[Positions, Positions]]:
    count = len(vectors)
    if count <= EXACT_UP_TO:
        yield np.arange(count), np.arange(count)
        return
    clusters = max(_PROBES, min(count // _CLUSTER_SIZE, int(2 * count**0.5)))
    sample = np.sort(np.random.default_rng(0).choice(count, min(count, 40 * clusters), replace=False))
    means = faiss.Kmeans(vectors.shape[1], clusters, niter=10, spherical=True, seed=0, min_points_per_centroid=1)
    means.train(widened(vectors[sample]))
    blocks = (widened(vectors[start : start + _BLOCK]) for start in range(0, count, _BLOCK))
    nearest = np.concatenate([means.index.search(block, _PROBES)[1].astype(np.int32) for block in blocks])
    visits = np.argsort(nearest.ravel(), kind="stable")
    for group in np.split(visits, np.searchsorted(nearest.ravel()[visits], np.arange(1, clusters))):
        if len(members := group[group % _PROBES == 0] // _PROBES):
            yield members, group // _PROBES


def near_copies_of(other: Dataset, dataset: Dataset, places: Positions, cosine: float) -> Positions:
    """Those of `places` whose image is within `cosine` of one of `other`'s. Every pair of images is compared."""
    if not other.pairs or not len(places):
        return places[:0]
    theirs = all_items(other, "images")[1]
    return np.concatenate(
        [own[scan(theirs, widened(vectors), 1)[0][:, 0] >= cosine] for own, vectors in _image_vectors(dataset, places)]
    )


def _image_vectors(dataset: Dataset, places: Positions) -> Iterator[tuple[Positions, Halves]]:
    done = 0
    for shard, rows in rows_by_shard(dataset, places):
        if len(rows):
            yield (
                places[done : (done := done + len(rows))],
                dataset.vectors(dataset.read(shard, ["image_embedding"])[0])[rows],
            )
