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
from pairsift.curation.subsets.hash_search import close_pairs, hashes_of
from pairsift.curation.subsets.near_copies import NearCopyRule, Side

EXACT_UP_TO = 20_000
_CLUSTER_SIZE, _PROBES, _BLOCK = 1000, 3, 4096


def find_copies(
    connection: duckdb.DuckDBPyConnection, dataset: Snapshot, pool: str, cosine: float | None, thorough: bool = True
) -> None:
    """Make the table `copies(image_id, original, exact)` from `pool`. An original is the best of its whole group.

    Unless `thorough`, no image is hashed, and a high cosine is believed without a look at the pixels.
    """
    connection.execute(f"""
        CREATE OR REPLACE TEMP TABLE images AS
        SELECT *, first(image_id) OVER (PARTITION BY bytes ORDER BY rank) AS same_bytes FROM (
            SELECT image_id, min(row_id) AS row_id, coalesce(min(sha256), 'id ' || image_id) AS bytes,
                row_number() OVER (ORDER BY
                    max(original_width::BIGINT * original_height) DESC NULLS LAST,
                    max(similarity) DESC NULLS LAST, image_id
                ) AS rank
            FROM {pool} GROUP BY image_id
        )
    """)
    distinct = connection.sql(
        "SELECT row_id, rank FROM images WHERE image_id = same_bytes ORDER BY row_id"
    ).fetchnumpy()
    row_ids, ranks = np.asarray(distinct["row_id"]), np.asarray(distinct["rank"])
    best = np.arange(len(row_ids))
    if cosine != 1 and len(row_ids):
        best = _best_of_groups(dataset, row_ids, ranks, NearCopyRule.of(cosine, dataset), thorough)
    connection.register("best", pa.table({"row_id": row_ids, "best": row_ids[best]}))
    connection.execute("""
        CREATE OR REPLACE TEMP TABLE copies AS
        SELECT own.image_id, kept.image_id AS original, own.bytes = kept.bytes AS exact
        FROM images own JOIN images first ON first.image_id = own.same_bytes
        JOIN best ON best.row_id = first.row_id JOIN images kept ON kept.row_id = best.best
        WHERE own.image_id != kept.image_id
    """)


def _best_of_groups(
    dataset: Snapshot, row_ids: Positions, ranks: Positions, rule: NearCopyRule, thorough: bool
) -> Positions:
    """For each image, the position of the best in its group: one that is no crop of another, and then by rank."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    with scratch_folder() as scratch:
        with (path := scratch / "vectors").open("wb") as file:
            file.writelines(vectors.tobytes() for vectors in _image_vectors(dataset, row_ids))
        twins, cosines = better_twins(np.memmap(path, np.float16, "r").reshape(len(row_ids), -1), ranks, rule.possible)
    pairs, cosines = np.column_stack([np.flatnonzero(cosines), twins[cosines > 0]]), cosines[cosines > 0]
    if rule.compares_pixels and thorough:
        hashes = hashes_of(dataset, row_ids)
        close = row_ids.searchsorted(close_pairs(hashes, hashes))
        pairs, cosines = _distinct(np.sort(np.concatenate([pairs, close[close[:, 0] != close[:, 1]]]), axis=1), cosines)
    alike, cropped = np.ones(len(pairs), bool), np.full(len(pairs), -1, np.int8)
    doubted = (cosines < rule.certain) | thorough
    sides = ((dataset, row_ids[own]) for own in pairs[doubted].T)
    alike[doubted], cropped[doubted] = rule.compare(cosines[doubted], *sides)
    links = coo_array((np.ones(alike.sum(), bool), pairs[alike].T), (len(row_ids),) * 2)
    groups = connected_components(links, directed=False)[1]
    is_crop = np.isin(np.arange(len(row_ids)), pairs[cropped >= 0, cropped[cropped >= 0]])
    order = np.lexsort((ranks, is_crop))
    best: Positions = order[np.unique(groups[order], return_index=True)[1]][groups]
    return best


def _distinct(pairs: Positions, cosines: Floats) -> tuple[Positions, Floats]:
    """Only the first of the pairs have cosines."""
    pairs, firsts = np.unique(pairs, axis=0, return_index=True)
    return pairs, np.append(cosines, np.float32(0))[firsts.clip(max=len(cosines))]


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
    """Rows of one of the sorted `row_ids`, and the row id of an image in `other` of which it shows a near-copy."""
    if not other.pairs or not len(row_ids):
        return np.zeros((0, 2), np.int64)
    firsts, rule = first_row_ids(other, "images"), NearCopyRule.of(cosine, dataset, other)
    theirs = np.concatenate(list(_image_vectors(other, firsts)))
    found = [scan(theirs, widened(vectors), 1) for vectors in _image_vectors(dataset, row_ids)]
    cosines, nearest = (np.concatenate(part)[:, 0] for part in zip(*found, strict=True))
    return _confirmed(rule, np.column_stack([row_ids, firsts[nearest]]), cosines, (dataset, row_ids), (other, firsts))


def near_copies_among(dataset: Snapshot, row_id: int, candidates: Positions, cosines: Floats) -> Positions:
    """Those of some row ids, each with its cosine to one image, that are near-copies of it."""
    pairs = np.column_stack([candidates, np.full(len(candidates), row_id)])
    sides = (dataset, np.sort(candidates)), (dataset, np.array([row_id]))
    return _confirmed(NearCopyRule.of(None, dataset), pairs, cosines, *sides)[:, 0]


def _confirmed(rule: NearCopyRule, pairs: Positions, cosines: Floats, ours: Side, theirs: Side) -> Positions:
    """The near-copies among the pairs of row ids that have cosines, and any that the two sides' hashes propose."""
    pairs, cosines = pairs[cosines >= rule.possible], cosines[cosines >= rule.possible]
    if rule.compares_pixels:
        pairs, cosines = _distinct(np.concatenate([pairs, close_pairs(hashes_of(*ours), hashes_of(*theirs))]), cosines)
    return pairs[rule.compare(cosines, (ours[0], pairs[:, 0]), (theirs[0], pairs[:, 1])).alike]


def _image_vectors(dataset: Snapshot, row_ids: Positions) -> Iterator[Halves]:
    for shard, rows in dataset.rows_by_shard(row_ids):
        if len(rows):
            yield dataset.vectors(dataset.read(shard, ["image_embedding"])[0])[rows]
