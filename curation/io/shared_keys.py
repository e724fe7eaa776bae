"""Bringing together the rows that share a key, from any shards, and taking a verdict on them back to their shards."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from pairsift.curation.io import key_history
from pairsift.curation.io.key_history import KeyHistory, leading
from pairsift.curation.io.shuffle import BUCKET, Bucket, Shuffler, grouped
from pairsift.curation.io.sql import connect_sealed

Shards = list[int]
ROWS_IN_TASK, _ROWS_IN_BUCKET, _EARLIER_ROWS_IN_BUCKET = 1_000_000, 2_000_000, 20_000_000
# Opening a shard's file takes as long as reading this many rows.
_LEAST_ROWS = 500
_BYTES_IN_QUERY = 32_000_000


def shard_groups(shards: Iterable[int], rows_of: Callable[[int], int], most: int | None = None) -> list[Shards]:
    return grouped(shards, lambda shard: max(_LEAST_ROWS, rows_of(shard)), most or ROWS_IN_TASK)


def judge_shared_keys(
    shuffler: Shuffler,
    groups: Sequence[Shards],
    shard_size: int,
    read: Callable[[Shards], pa.Table],
    judge: Callable[[pa.Table], pa.Table],
    history: KeyHistory | None = None,
) -> list[Bucket]:
    """For each group of shards, the verdicts on its rows. Those on the history's shards go to the first group.

    `read` gives rows with a `shard` and an evenly spread 64-bit `key`. `judge` gets those whose key is not theirs
    alone, always with all the others that have it, and returns verdicts with a `shard`.
    """
    rows = shard_size * sum(map(len, groups))
    earlier = min(shard_size * history.stop, key_history.ROWS_IN_GROUP * rows) if history else 0
    bits = max((rows - 1) // _ROWS_IN_BUCKET, earlier // _EARLIER_ROWS_IN_BUCKET, len(groups) > 1).bit_length()
    if history and rows >= key_history.FEWEST_ROWS:
        history.begin(groups[-1][-1] + 1, bits)
    buckets = shuffler.shuffle(partial(_by_key, read, bits), groups, 1 << bits)
    starts = [group[0] for group in groups[1:]]
    return shuffler.shuffle(partial(_judged, judge, history, starts), list(enumerate(buckets)), len(groups))


def _by_key(read: Callable[[Shards], pa.Table], bits: int, shards: Shards) -> pa.Table:
    rows = read(shards)
    return rows.append_column(BUCKET, pa.array(leading(rows["key"].to_numpy(), bits)))


def _judged(
    judge: Callable[[pa.Table], pa.Table], history: KeyHistory | None, starts: list[int], task: tuple[int, Bucket]
) -> pa.Table:
    rows = task[1].read().drop_columns(BUCKET)
    rows = rows.take(np.argsort(rows["key"].to_numpy()))
    keys = rows["key"].to_numpy()
    if history and history.pending:
        history.add(task[0], rows)
    earlier = pa.concat_tables([rows[:0], *(history.look_up(keys) if history else ())])
    is_shared = np.zeros(len(keys), bool)
    is_shared[keys.searchsorted(earlier["key"].to_numpy())] = True
    neighbours = np.flatnonzero(keys[1:] == keys[:-1])
    is_shared[neighbours] = is_shared[neighbours + 1] = True
    verdicts = judge(pa.concat_tables([earlier, rows.filter(is_shared)]))
    return verdicts.append_column(BUCKET, pa.array(np.searchsorted(starts, verdicts["shard"].to_numpy(), "right")))


def later_rows(rows: pa.Table) -> pa.Table:
    """A judge that finds the `shard` and `position` of all but the first row with each `key` and `rest`."""
    order = "PARTITION BY key, rest ORDER BY shard, position"
    return query(f"SELECT shard, position FROM rows QUALIFY row_number() OVER ({order}) > 1", rows)


def key_columns(text: str) -> str:
    """SQL for `key` and `rest`, the halves of a text's MD5."""
    return f"(md5_number({text}) >> 64)::UBIGINT AS key, (md5_number({text}) & {2**64 - 1})::UBIGINT AS rest"


def query(sql: str, rows: pa.Table) -> pa.Table:
    """The query knows the table as `rows`."""
    with connect_sealed() as connection:
        return connection.register("rows", rows).sql(sql).to_arrow_table()


def query_shards(sql: str, read: Callable[[int], pa.Table], shards: Shards) -> pa.Table:
    """A row-by-row query over a few shards at a time, whose rows have a `shard` and a `position` too."""
    found, waiting, size = [], [], 0
    for shard in shards:
        rows = read(shard)
        rows = rows.append_column("shard", pa.array(np.full(len(rows), shard, np.int32)))
        waiting.append(rows.append_column("position", pa.array(np.arange(len(rows), dtype=np.int32))))
        if (size := size + rows.nbytes) >= _BYTES_IN_QUERY or shard == shards[-1]:
            found.append(query(sql, pa.concat_tables(waiting)))
            waiting, size = [], 0
    return pa.concat_tables(found)


def by_shard(verdicts: pa.Table) -> dict[int, pa.Table]:
    verdicts = verdicts.sort_by("shard")
    shards, starts, counts = np.unique(verdicts["shard"].to_numpy(), return_index=True, return_counts=True)
    return {int(shard): verdicts.slice(*span) for shard, *span in zip(shards, starts, counts, strict=True)}
