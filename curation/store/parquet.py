"""Writing rows as Parquet that a query can read in little memory."""

from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

# DuckDB holds 2,048 rows of a column at once, several times over and in each thread, but never rows of two groups.
_TEXT_IN_A_GROUP = 8_000_000


def row_groups(table: pa.Table) -> list[pa.Table]:
    """Usually just one, unless the captions or other texts are very long."""
    if table.nbytes <= _TEXT_IN_A_GROUP:
        return [table]
    texts = (column for column in table.columns if column.type in (pa.string(), pa.large_string()))
    sizes = sum((pc.binary_length(text).fill_null(0).to_numpy() for text in texts), np.zeros(len(table), np.int64))
    starts = np.flatnonzero(np.diff(sizes.cumsum() // _TEXT_IN_A_GROUP)) + 1
    return [table[start:stop] for start, stop in pairwise([0, *starts.tolist(), len(table)])]


def write_parquet(table: pa.Table, path: Path, **options: Any) -> None:
    with pq.ParquetWriter(path, table.schema, **options) as writer:
        for group in row_groups(table):
            writer.write_table(group)
