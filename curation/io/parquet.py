"""Reading and writing Parquet in little memory."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from pairsift.curation.io.files import arrow_input
from pairsift.curation.io.tables import plain_table

BATCH_ROWS = 20_000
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


def read_parquet(path: Path, columns: list[str] | None = None, rows: int = BATCH_ROWS) -> Iterator[pa.Table]:
    # Buffered reads keep memory flat when a file is one huge row group, as LAION's are.
    with pq.ParquetFile(arrow_input(path), buffer_size=1 << 20, pre_buffer=False) as file:
        for batch in file.iter_batches(rows, columns=columns, use_threads=False):
            yield plain_table(batch)


def read_table(path: Path, columns: Sequence[str] | None = None) -> pa.Table:
    """A whole file, or only `columns` of it."""
    return pq.ParquetFile(arrow_input(path)).read(columns)
