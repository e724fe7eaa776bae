"""Finding the last pair of a top fraction on workers, which send back only a few of their rows."""

import math
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pairsift.curation.io.shared_keys import Shards
from pairsift.curation.io.shuffle import Shuffler
from pairsift.curation.store.snapshot import ROW_BITS, Snapshot

_ORDER = [("value", "descending"), ("uid", "ascending"), ("row_id", "ascending")]
Row = dict[str, Any]


def last_in_top(shuffler: Shuffler, dataset: Snapshot, groups: list[Shards], column: str, count: int) -> pa.Table:
    """The `value`, `uid` and `row_id` of the pair at place `count` by a column, or no row if fewer have a value.

    Every `step`th row of each group bounds that place closely. A second pass gets the rows between the bounds.
    """
    step = max(1, math.isqrt(dataset.pairs // len(groups)))
    marks = shuffler.collect(partial(_marks, dataset, column, step), groups).sort_by(_ORDER)
    places = count // step - len(groups) - 1, -(-count // step) - 1
    low, high = (marks.slice(place, 1).to_pylist()[0] if 0 <= place < len(marks) else None for place in places)
    rows = shuffler.collect(partial(_between, dataset, column, low, high), groups).sort_by(_ORDER)
    return rows.slice(rows["rows"].to_numpy().cumsum().searchsorted(count), 1).drop_columns("rows")


def _values(dataset: Snapshot, column: str, shards: Shards) -> pa.Table:
    tables = []
    for position, shard in enumerate(shards, list(dataset.shards).index(shards[0])):
        rows = dataset.read_any(shard, ["uid", column])
        row_ids = (position << ROW_BITS) + np.arange(len(rows))
        tables.append(
            pa.table({"value": rows[column].cast(pa.float64(), safe=False), "uid": rows["uid"], "row_id": row_ids})
        )
    return pa.concat_tables(tables).filter(~pc.field("value").is_nan())


def _marks(dataset: Snapshot, column: str, step: int, shards: Shards) -> pa.Table:
    rows = _values(dataset, column, shards)
    return rows.take(pc.sort_indices(rows, _ORDER).to_numpy()[step - 1 :: step])


def _between(dataset: Snapshot, column: str, low: Row | None, high: Row | None, shards: Shards) -> pa.Table:
    """Each row says how many `rows` it stands for: one stands for all those up to `low`."""
    rows = _values(dataset, column, shards)
    rows = rows.filter(_up_to(high)) if high else rows
    later = rows.filter(~_up_to(low)) if low else rows
    found = pa.concat_tables([pa.Table.from_pylist([low] if low else [], rows.schema), later])
    counts = [len(rows) - len(later)] * bool(low) + [1] * len(later)
    return found.append_column("rows", pa.array(counts, pa.int64()))


def _up_to(last: Row) -> pc.Expression:
    value, uid, row_id = map(pc.field, ("value", "uid", "row_id"))
    in_a_tie = (uid < last["uid"]) | ((uid == last["uid"]) & (row_id <= last["row_id"]))
    return (value > last["value"]) | ((value == last["value"]) & in_a_tie)
