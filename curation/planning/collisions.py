"""Ids that inputs bring with them, where one id stands for two things. Two lists may each count from 1.

The id stays with the first thing that has it. For any other it gets a suffix, made from that thing.
"""

from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from pairsift.curation.io.sql import literal_paths, streamed_rows
from pairsift.curation.planning.ids import SUFFIX_DIGITS
from pairsift.curation.store.folder import OutputFolder
from pairsift.schemas.manifest import Manifest

_ROW_BITS = 20
# Hashes and UUIDs do not collide by accident, so they are taken at their word.
HASH_LIKE = "^[0-9a-fA-F-]{32,}$"
# What is known of an image's bytes before they are read: a file's mark, or a size in a tar.
_CONTENT = """CASE WHEN mark IS NULL THEN NULL
    WHEN "offset" IS NULL AND member IS NULL THEN mark
    ELSE length::TEXT END"""
# What tells images apart. For one with no URL in a Parquet file or among embeddings, only the input's folder does.
_IMAGE = f"CASE WHEN mark IS NULL THEN url ELSE coalesce({_CONTENT}, folder) END"


class _Rule(NamedTuple):
    thing: str
    # A second text to compare, and when two different things under one id count as a collision.
    other: str
    collides: str


_RULES = {
    # A list may give one image a URL for each caption, so within a list only other content is another image.
    "image_id": _Rule(_IMAGE, _CONTENT, "ids.input != first.input OR ids.other != first.other"),
    "caption_id": _Rule("caption", "''", "true"),
    # A list may give a pair again with a new URL, or a new caption. That is a repeat.
    "uid": _Rule(_IMAGE, f"coalesce(caption, {_IMAGE})", "ids.input != first.input AND ids.other != first.other"),
}


def columns_that_may_collide(rows: pa.Table) -> list[str]:
    return [name for name in _RULES if pc.all(pc.match_substring_regex(rows[name], HASH_LIKE)).as_py() is False]


def id_suffixes(
    connection: duckdb.DuckDBPyConnection, folder: OutputFolder, manifest: Manifest, first_new: int, column: str
) -> Iterator[tuple[int, dict[int, str]]]:
    """For each new shard with a collision in that column, the suffixes by position."""
    if column == "uid" and len(manifest.inputs) == 1:
        return
    owners = [
        (shard, n, record.name.rpartition("/")[0].partition("/")[0])
        for n, record in enumerate(manifest.inputs)
        for shard in record.shards()
    ]
    connection.register("owners", pa.table(list(zip(*owners, strict=True)), ["shard", "input", "folder"]))
    rule = _RULES[column]
    # Numbers only, and a table for each step: so DuckDB spills to disk and stays within its memory.
    connection.execute(
        f"""
        CREATE TEMP TABLE ids AS FROM (
            SELECT shard << {_ROW_BITS} | position AS row_id, input::INTEGER AS input, md5_number({column}) AS key,
                md5_number_lower({rule.thing}) AS thing, hash({rule.other}) AS other
            FROM (
                SELECT file_index::BIGINT AS shard, file_row_number AS position, uid, image_id, caption_id,
                    url, caption, mark, member, "offset", length, reason
                FROM read_parquet($1, hive_partitioning = false)
            ) JOIN owners USING (shard)
            WHERE {column} !~ '{HASH_LIKE}' AND coalesce(reason, 'taken_down') = 'taken_down'
        ) WHERE thing IS NOT NULL
        """,
        [literal_paths(connection, map(folder.plan_path, range(manifest.shards)))],
    )
    connection.execute(f"""
        CREATE TEMP TABLE shared AS SELECT min(row_id) AS row_id FROM ids GROUP BY key HAVING min(thing) != max(thing);
        CREATE TEMP TABLE first AS FROM ids SEMI JOIN shared USING (row_id);
        CREATE TEMP TABLE later AS SELECT ids.row_id, ids.thing FROM ids JOIN first USING (key)
            WHERE ids.row_id >= {first_new << _ROW_BITS} AND ids.thing != first.thing AND ({rule.collides})
    """)
    rows = streamed_rows(connection.execute("FROM later ORDER BY row_id"))
    for shard, group in groupby(rows, key=lambda row: row[0] >> _ROW_BITS):
        start = shard << _ROW_BITS
        yield shard, {row_id - start: f"~{thing:016x}"[: 1 + SUFFIX_DIGITS] for row_id, thing in group}
    connection.execute("DROP TABLE ids; DROP TABLE shared; DROP TABLE first; DROP TABLE later")
