"""Some of a dataset's images, dealt out to tasks by their shards."""

from dataclasses import dataclass
from itertools import accumulate, pairwise

import duckdb
import numpy as np
import pyarrow as pa

from pairsift.curation.index.items import Positions
from pairsift.curation.index.vectors import Halves
from pairsift.curation.io.shared_keys import shard_groups
from pairsift.curation.io.shuffle import Bucket, Shuffler
from pairsift.curation.store.snapshot import ROW_BITS, Snapshot

IMAGES_IN_TASK = 50_000


@dataclass(frozen=True)
class ImageGroups:
    # Each has sorted `row_id`s.
    buckets: list[Bucket]
    # The first row id of each group but the first.
    starts: Positions
    count: int

    @classmethod
    def of(cls, shuffler: Shuffler, connection: duckdb.DuckDBPyConnection, dataset: Snapshot, rows: str) -> ImageGroups:
        """`rows` is a query with the column `row_id`."""
        connection.execute(f"CREATE OR REPLACE TEMP TABLE dealt_out AS FROM ({rows}) ORDER BY row_id")
        groups = shard_groups(dataset.shards, dataset.sizes.__getitem__, IMAGES_IN_TASK)
        bounds = [position << ROW_BITS for position in accumulate(map(len, groups), initial=0)]
        ranges = (f"FROM dealt_out WHERE row_id >= {start} AND row_id < {stop}" for start, stop in pairwise(bounds))
        buckets = [shuffler.share(connection.sql(query).to_arrow_table()) for query in ranges]
        count = connection.sql("SELECT count(*) FROM dealt_out").fetchall()[0][0]
        connection.execute("DROP TABLE dealt_out")
        return cls(buckets, np.array(bounds[1:-1], np.int64), count)


def row_ids_in(rows: pa.Table) -> Positions:
    row_ids: Positions = rows["row_id"].to_numpy()
    return row_ids


def image_vectors(dataset: Snapshot, row_ids: Positions) -> Halves:
    """Of sorted row ids."""
    shards = ((shard, rows) for shard, rows in dataset.rows_by_shard(row_ids) if len(rows))
    found = [dataset.vectors(dataset.read(shard, ["image_embedding"])[0])[rows] for shard, rows in shards]
    return np.concatenate([np.zeros((0, dataset.dimensions), np.float16), *found])
