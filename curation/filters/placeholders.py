"""Finding "image unavailable" pictures, which takes the whole output."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from pairsift.curation.io.errors import reading
from pairsift.curation.io.key_history import KeyHistory
from pairsift.curation.io.parquet import read_table
from pairsift.curation.io.shared_keys import Shards, judge_shared_keys, query, query_shards, shard_groups
from pairsift.curation.io.shuffle import Shuffler
from pairsift.curation.io.tables import conform

# Distinct URLs, and distinct captions, behind which one flat picture must stand.
MIN_SIGHTINGS = 10
_READ = pa.schema({**dict.fromkeys(("sha256", "url", "caption", "reason"), "string"), "similarity": "float32"})
_IS_PLACEHOLDER = f"""count(DISTINCT url) >= {MIN_SIGHTINGS} AND count(DISTINCT caption) >= {MIN_SIGHTINGS}
    AND NOT coalesce(avg(passes::INTEGER) > 0.5, false)"""


@dataclass(frozen=True)
class Sightings:
    """The downloaded rows whose pictures are flat."""

    tables_of: Callable[[int], list[Path]]
    threshold: float | None

    def read(self, shards: Shards) -> pa.Table:
        passes = "NULL::BOOLEAN" if self.threshold is None else f"similarity >= {self.threshold}"
        sql = f"""SELECT md5_number_lower(sha256) AS key, shard, sha256, md5_number_lower(url) AS url,
                md5_number_lower(coalesce(caption, url)) AS caption, {passes} AS passes,
                coalesce(reason, 'low_similarity') = 'low_similarity' AS is_pending
            FROM rows WHERE url ILIKE 'http%://%' AND sha256 IS NOT NULL"""
        return query_shards(sql, self._flat_rows, shards)

    def pin(self, generations: list[int], stop: int) -> str:
        return hashlib.sha256(repr((self.threshold, generations[:stop])).encode()).hexdigest()[:32]

    def _flat_rows(self, shard: int) -> pa.Table:
        tables = [_READ.empty_table()]
        for path in self.tables_of(shard):
            with reading(path):
                if pc.any(flat := read_table(path, ["flat"])["flat"]).as_py():
                    tables.append(conform(read_table(path, _READ.names).filter(flat), _READ))
        return pa.concat_tables(tables)


def find_placeholders(
    shuffler: Shuffler, sightings: Sightings, history: KeyHistory, shards: int, shard_size: int
) -> dict[int, frozenset[str]]:
    """For each shard with rows still to be rejected, the SHA-256 sums of the placeholders in it.

    A photo is never one, however many URLs serve it. Nor is a logo whose captions mostly pass the threshold.
    """
    if not (groups := shard_groups(range(history.stop, shards), lambda _: shard_size)):
        return {}
    found = {}
    for bucket in judge_shared_keys(shuffler, groups, shard_size, sightings.read, partial(_due, history.stop), history):
        for row in query("SELECT shard, list(sha256) AS sums FROM rows GROUP BY shard", bucket.read()).to_pylist():
            found[row["shard"]] = frozenset(row["sums"])
    for shard in (shard for shard in found if shard < history.stop):  # its rows may have been rejected since
        found[shard] &= set(sightings.read([shard]).filter(pc.field("is_pending"))["sha256"].to_pylist())
    return {shard: sums for shard, sums in found.items() if sums}


def _due(first_new: int, rows: pa.Table) -> pa.Table:
    """Where the earlier shards alone show a placeholder, an earlier run has rejected it in them."""
    sql = f"""SELECT DISTINCT shard, sha256 FROM rows
        WHERE is_pending AND sha256 IN (SELECT sha256 FROM rows GROUP BY sha256 HAVING {_IS_PLACEHOLDER})
        AND (shard >= {first_new} OR sha256 NOT IN (
            SELECT sha256 FROM rows WHERE shard < {first_new} GROUP BY sha256 HAVING {_IS_PLACEHOLDER}
        ))"""
    return query(sql, rows)
