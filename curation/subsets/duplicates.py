"""Images that are copies or near-copies of each other, across all shards."""

from collections.abc import Iterator

import duckdb
import faiss
import numpy as np
import pyarrow as pa

from pairsift.curation.index.exact import Floats, scan, widened
from pairsift.curation.index.items import Halves, Positions, first_row_ids
from pairsift.curation.io.scratch import scratch_folder
from pairsift.curation.store.snapshot import Snapshot
from pairsift.curation.subsets.near_copies import NearCopyRule

EXACT_UP_TO = 20_000
_CLUSTER_SIZE, _PROBES, _BLOCK = 1000, 3, 4096


def find_copies(connection: duckdb.DuckDBPyConnection, dataset: Snapshot, pool: str, cosine: float | None) -> None:
    """Make the table `copies(image_id, original, exact)` from `pool`. An original ranks above its copies."""
    connection.execute(f"""
        CREATE TEMP TABLE images AS SELECT *, first(image_id) OVER (PARTITION BY bytes ORDER BY rank) AS original FROM (
            SELECT image_id, min(row_id) AS row_id, coalesce(min(sha256), 'id ' || image_id) AS bytes,
                row_number() OVER (ORDER BY
                    max(similarity) DESC NULLS LAST, max(original_width::BIGINT * original_height) DESC, image_id
                ) AS rank
            FROM {pool} GROUP BY image_id
        );
        CREATE TEMP TABLE copies AS SELECT image_id, original, true AS exact FROM images WHERE image_id != original
    """)
    distinct = connection.execute(
        "SELECT row_id, rank FROM images WHERE image_id = original ORDER BY row_id"
    ).fetchnumpy()
    row_ids, ranks = np.asarray(distinct["row_id"]), np.asarray(distinct["rank"])
    if cosine == 1 or not len(row_ids):
        return
    with scratch_folder() as scratch:
        with (path := scratch / "vectors").open("wb") as file:
            file.writelines(vectors.tobytes() for vectors in _image_vectors(dataset, row_ids))
        rule, mapped = NearCopyRule.of(cosine, dataset), np.memmap(path, np.float16, "r").reshape(len(row_ids), -1)
        twins, cosines = better_twins(mapped, ranks, rule.possible)
    alike = rule.holds(cosines, (dataset, row_ids), (dataset, row_ids[twins]))
    connection.register("twins", pa.table({"row_id": row_ids[alike], "rank": ranks[twins[alike]]}))
    connection.execute("""
        INSERT INTO copies SELECT own.image_id, better.image_id, false
        FROM twins JOIN images own ON own.row_id = twins.row_id JOIN images better ON better.rank = twins.rank
    """)


def better_twins(vectors: Halves, ranks: Positions, cosine: float) -> tuple[Positions, Floats]:
    """For each vector, the nearest that ranks above it and their cosine, which is 0 if none is within `cosine`.

    As in SemDeDup, only vectors of one cluster are compared. Each also visits the next nearest clusters.
    """
    # A positive float32's bits sort as it does, so one maximum finds both the cosine and the twin.
    best = np.zeros(len(vectors), np.int64)
    for members, visitors in _neighbourhoods(vectors):
        for home in np.array_split(members, -(-len(members) // _BLOCK)):
            resident = widened(vectors[home])
            for away in np.array_split(visitors, -(-len(visitors) // _BLOCK)):
                cosines = (widened(vectors[away]) @ resident.T).ravel()
                rows, columns = np.divmod(close := np.flatnonzero(cosines >= cosine), len(home))
                bits = cosines[close].view(np.int32).astype(np.int64) << 32
                for own, twin in ((away[rows], home[columns]), (home[columns], away[rows])):
                    np.maximum.at(best, own, (bits | twin) * (ranks[twin] < ranks[own]))
    return best & 0xFFFFFFFF, (best >> 32).astype(np.int32).view(np.float32)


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


def near_copies_of(other: Snapshot, dataset: Snapshot, row_ids: Positions, cosine: float | None) -> Positions:
    """The rows whose image is a near-copy of its nearest image in `other`. Every pair of images is compared."""
    if not other.pairs or not len(row_ids):
        return row_ids[:0]
    firsts = first_row_ids(other, "images")
    theirs = np.concatenate(list(_image_vectors(other, firsts)))
    found = [scan(theirs, widened(vectors), 1) for vectors in _image_vectors(dataset, row_ids)]
    cosines, nearest = (np.concatenate(part)[:, 0] for part in zip(*found, strict=True))
    return row_ids[NearCopyRule.of(cosine, dataset, other).holds(cosines, (dataset, row_ids), (other, firsts[nearest]))]


def _image_vectors(dataset: Snapshot, row_ids: Positions) -> Iterator[Halves]:
    for shard, rows in dataset.rows_by_shard(row_ids):
        if len(rows):
            yield dataset.vectors(dataset.read(shard, ["image_embedding"])[0])[rows]
