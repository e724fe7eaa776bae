"""Rows that repeat an earlier row, in any input."""

from itertools import groupby

import duckdb

from pairsift.curation.io.sql import literal_paths, streamed_rows
from pairsift.curation.planning.ids import REPEAT_TEXT
from pairsift.curation.planning.plan_files import add_stale, read_positions, stale_shards, write_positions
from pairsift.curation.store.folder import OutputFolder
from pairsift.schemas.manifest import Manifest


def find_repeats(
    connection: duckdb.DuckDBPyConnection, folder: OutputFolder, manifest: Manifest, first_new: int
) -> None:
    """For the shards from `first_new` on, and for all once a folder has changed: a row's first copy may have gone."""
    first = 0 if stale_shards(folder) else first_new
    size, paths = manifest.settings["shard_size"], map(folder.plan_path, range(manifest.shards))
    connection.execute(
        f"""
        CREATE TEMP TABLE keys AS
        SELECT md5_number({REPEAT_TEXT[manifest.settings["repeats"]]}) AS key,
            file_index::BIGINT * {size} + file_row_number AS row_id
        FROM read_parquet($1, hive_partitioning = false) WHERE reason IS NULL AND url IS NOT NULL
        """,
        [literal_paths(connection, paths)],
    )
    repeats = connection.execute(f"""
        SELECT row_id // {size} AS shard, row_id % {size} AS position
        FROM keys JOIN (SELECT key, min(row_id) AS first FROM keys GROUP BY key HAVING count(*) > 1) USING (key)
        WHERE row_id > first AND shard >= {first} ORDER BY row_id
    """)
    unchecked = set(range(first, first_new))
    for shard, group in groupby(streamed_rows(repeats), key=lambda row: row[0]):
        _record(folder, shard, {row[1] for row in group}, is_new=shard >= first_new)
        unchecked.discard(shard)
    for shard in unchecked:
        _record(folder, shard, set(), is_new=False)


def _record(folder: OutputFolder, shard: int, positions: set[int], is_new: bool) -> None:
    path = folder.repeats_path(shard)
    if changed := positions ^ set(() if is_new else read_positions(path)):
        if not is_new:
            add_stale(folder, shard, changed)
        write_positions(folder, positions, path)
