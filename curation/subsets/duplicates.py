"""Images that are copies or near-copies of each other, across all shards."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import duckdb
import numpy as np
import pyarrow as pa

from pairsift.curation.index.exact import Floats, scan, widened
from pairsift.curation.index.items import Positions
from pairsift.curation.io.shuffle import Bucket, Shuffler
from pairsift.curation.io.tables import first_occurrences, matrix_column, matrix_of
from pairsift.curation.store.snapshot import Snapshot
from pairsift.curation.store.views import open_views
from pairsift.curation.subsets.hash_search import Hashes, close_pairs, close_pairs_within, hash_groups, hashes_of
from pairsift.curation.subsets.image_groups import ImageGroups, image_vectors, row_ids_in
from pairsift.curation.subsets.near_copies import NearCopyRule
from pairsift.curation.subsets.vector_search import better_twins


def find_copies(
    shuffler: Shuffler, connection: duckdb.DuckDBPyConnection, dataset: Snapshot, pool: str, rule: NearCopyRule | None
) -> None:
    """Make the table `copies(image_id, original, exact)` from `pool`. An original is the best of its whole group.

    With no rule, only equal files are copies.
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
    connection.execute("CREATE OR REPLACE TEMP TABLE best (row_id BIGINT, best BIGINT)")
    if rule and dataset.pairs:
        distinct = "SELECT row_id, rank FROM images WHERE image_id = same_bytes"
        images = ImageGroups.of(shuffler, connection, dataset, distinct)
        proposals = [better_twins(shuffler, dataset, images, rule.possible)]
        if rule.compares_pixels and rule.is_thorough:
            hashes = replace(images, buckets=hash_groups(shuffler, dataset, images))
            proposals.append(close_pairs_within(shuffler, hashes))
        links = shuffler.collect(partial(_links, dataset, rule), list(zip(*proposals, strict=True)))
        connection.from_arrow(_best_of_groups(connection, links)).insert_into("best")
    connection.execute("""
        CREATE OR REPLACE TEMP TABLE copies AS
        WITH originals AS (
            SELECT own.image_id AS same_bytes, kept.image_id AS original
            FROM best JOIN images own USING (row_id) JOIN images kept ON kept.row_id = best.best
        )
        SELECT image_id, coalesce(original, same_bytes) AS original, originals.original IS NULL AS exact
        FROM images LEFT JOIN originals USING (same_bytes) WHERE image_id != same_bytes OR original IS NOT NULL
    """)


def _links(dataset: Snapshot, rule: NearCopyRule, proposals: tuple[Bucket, ...]) -> pa.Table:
    """The proposed pairs that are near-copies, each with the row id of its `crop`, or -1."""
    twins = proposals[0].read().sort_by([("cosine", "descending"), ("twin", "descending")])
    twins = twins.take(first_occurrences(twins["row_id"]))
    pairs = [np.column_stack([row_ids_in(rows), rows["twin"]]) for rows in (twins, *map(Bucket.read, proposals[1:]))]
    distinct, cosines = _distinct(np.sort(np.concatenate(pairs), axis=1), twins["cosine"].to_numpy())
    alike, cropped = np.ones(len(distinct), bool), np.full(len(distinct), -1, np.int8)
    doubted = (cosines < rule.certain) | rule.is_thorough
    alike[doubted], cropped[doubted] = rule.compare(cosines[doubted], *((dataset, own) for own in distinct[doubted].T))
    crops = np.where(cropped < 0, -1, distinct[np.arange(len(distinct)), cropped])
    return pa.table({"row_id": distinct[:, 0], "twin": distinct[:, 1], "crop": crops}).filter(alike)


def _best_of_groups(connection: duckdb.DuckDBPyConnection, links: pa.Table) -> pa.Table:
    """Each linked image that is not the best of its group, with that one: no crop of another, and then by rank."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    row_ids, ends = np.unique([row_ids_in(links), links["twin"].to_numpy()], return_inverse=True)
    connection.register("linked", pa.table({"row_id": row_ids}))
    ranks = connection.sql("SELECT rank FROM images SEMI JOIN linked USING (row_id) ORDER BY row_id").fetchnumpy()
    graph = coo_array((np.ones(len(links), bool), tuple(ends.reshape(2, -1))), (len(row_ids),) * 2)
    groups = connected_components(graph, directed=False)[1]
    order = np.lexsort((np.asarray(ranks["rank"]), np.isin(row_ids, links["crop"])))
    best = row_ids[order[np.unique(groups[order], return_index=True)[1]][groups]]
    return pa.table({"row_id": row_ids, "best": best}).filter(best != row_ids)


def _distinct(pairs: Positions, cosines: Floats) -> tuple[Positions, Floats]:
    """Only the first of the pairs have cosines."""
    pairs, firsts = np.unique(pairs, axis=0, return_index=True)
    return pairs, np.append(cosines, np.float32(0))[firsts.clip(max=len(cosines))]


def near_copies_of(
    shuffler: Shuffler, other: Snapshot, dataset: Snapshot, images: ImageGroups, rule: NearCopyRule
) -> pa.Table:
    """Each `row_id` of `images` that shows a near-copy of one in `other`, with that one's row id as `theirs`."""
    with open_views(other) as connection:
        firsts = "SELECT min(row_id) AS row_id FROM numbered_pairs GROUP BY image_id"
        theirs = ImageGroups.of(shuffler, connection, other, firsts)
    vectors = shuffler.shuffle(partial(_with_vectors, other), theirs.buckets, 1)[0]
    hashes = hash_groups(shuffler, other, theirs) if rule.compares_pixels else []
    return shuffler.collect(partial(_near_copies_in, dataset, other, rule, vectors, hashes), images.buckets)


def _with_vectors(dataset: Snapshot, images: Bucket) -> pa.Table:
    rows = images.read()
    return rows.append_column("vector", matrix_column(image_vectors(dataset, row_ids_in(rows))))


def _near_copies_in(
    dataset: Snapshot, other: Snapshot, rule: NearCopyRule, vectors: Bucket, hashes: list[Bucket], images: Bucket
) -> pa.Table:
    row_ids = row_ids_in(images.read())
    ours = widened(image_vectors(dataset, row_ids))
    cosines, nearest = np.full(len(ours), -np.inf, np.float32), np.zeros(len(ours), np.int64)
    for rows in (rows for rows in vectors.batches() if len(rows) and len(ours)):
        scores, positions = scan(matrix_of(rows["vector"], np.float16), ours, 1)
        nearest = np.where(scores[:, 0] > cosines, row_ids_in(rows)[positions[:, 0]], nearest)
        cosines = np.maximum(scores[:, 0], cosines)

    def by_hash() -> Positions:
        own = hashes_of(dataset, row_ids)
        return np.concatenate([close_pairs(own, Hashes.read(block.read())) for block in hashes])

    pairs = _confirmed(rule, np.column_stack([row_ids, nearest]), cosines, by_hash, dataset, other)
    return pa.table({"row_id": pairs[:, 0], "theirs": pairs[:, 1]})


def near_copies_among(dataset: Snapshot, row_id: int, candidates: Positions, cosines: Floats) -> Positions:
    """Those of some row ids, each with its cosine to one image, that are near-copies of it."""

    def by_hash() -> Positions:
        return close_pairs(hashes_of(dataset, np.sort(candidates)), hashes_of(dataset, np.array([row_id])))

    pairs = np.column_stack([candidates, np.full(len(candidates), row_id)])
    return _confirmed(NearCopyRule.of(None, dataset), pairs, cosines, by_hash, dataset, dataset)[:, 0]


def _confirmed(
    rule: NearCopyRule, pairs: Positions, cosines: Floats, by_hash: Callable[[], Positions], *sides: Snapshot
) -> Positions:
    """The near-copies among the pairs of row ids that have cosines, and among any that hashes propose."""
    pairs, cosines = pairs[cosines >= rule.possible], cosines[cosines >= rule.possible]
    if rule.compares_pixels:
        pairs, cosines = _distinct(np.concatenate([pairs, by_hash()]), cosines)
    return pairs[rule.compare(cosines, *zip(sides, pairs.T, strict=True)).alike]
