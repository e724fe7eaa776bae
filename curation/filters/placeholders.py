"""Finding "image unavailable" pictures, which takes the whole output."""

from collections.abc import Callable
from pathlib import Path

import pyarrow as pa

from pairsift.curation.io.sql import connect, literal_paths

# Distinct URLs, and distinct captions, behind which one flat picture must stand.
MIN_SIGHTINGS = 10
_SHARDS_AT_A_TIME = 500  # DuckDB holds the footer of every file in a query


def find_placeholders(
    shards: list[int], tables_of: Callable[[int], list[Path]], threshold: float | None, scratch: Path
) -> dict[int, frozenset[str]]:
    """For each shard with rows still to be rejected, the SHA-256 sums of the placeholders in it.

    A photo is never one, however many URLs serve it. Nor is a logo whose captions mostly pass the threshold.
    """
    score = "NULL" if threshold is None else f"similarity >= {threshold}"
    with connect(scratch) as connection:
        connection.execute("""CREATE TEMP TABLE flat_rows
            (shard BIGINT, sha256 TEXT, url UBIGINT, caption UBIGINT, passes BOOLEAN, is_pending BOOLEAN)""")
        for start in range(0, len(shards), _SHARDS_AT_A_TIME):
            tables = [(shard, path) for shard in shards[start : start + _SHARDS_AT_A_TIME] for path in tables_of(shard)]
            connection.register("files", pa.table({"n": range(len(tables)), "shard": [shard for shard, _ in tables]}))
            connection.execute(
                f"""
                INSERT INTO flat_rows
                SELECT files.shard, sha256, hash(url), hash(coalesce(caption, url)), passes, is_pending
                FROM (
                    SELECT file_index::BIGINT AS n, sha256, url, caption, {score} AS passes,
                        coalesce(reason, 'low_similarity') = 'low_similarity' AS is_pending
                    FROM read_parquet($1, union_by_name = true, hive_partitioning = false)
                    WHERE flat AND url ILIKE 'http%://%'
                ) JOIN files USING (n)
                """,
                [literal_paths(connection, (path for _, path in tables))],
            )
        found = connection.execute(f"""
            SELECT shard, list(DISTINCT sha256) FROM flat_rows WHERE is_pending AND sha256 IN (
                SELECT sha256 FROM flat_rows GROUP BY sha256
                HAVING count(DISTINCT url) >= {MIN_SIGHTINGS} AND count(DISTINCT caption) >= {MIN_SIGHTINGS}
                    AND NOT coalesce(avg(passes::INTEGER) > 0.5, false)
            ) GROUP BY shard
        """).fetchall()
    return {shard: frozenset(hashes) for shard, hashes in found}
