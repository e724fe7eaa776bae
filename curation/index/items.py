"""A gallery's items: each distinct image, or caption, with the first pair that has it."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pairsift.curation.index.vectors import Halves
from pairsift.curation.io.tables import first_occurrences
from pairsift.curation.store.snapshot import Snapshot
from pairsift.curation.store.views import open_views
from pairsift.schemas.hits import HIT_COLUMNS, Pair
from pairsift.schemas.index import HAS_VECTOR, ID_COLUMN, Modality

Positions = NDArray[np.int64]
VECTOR_COLUMN: dict[Modality, str] = {"images": "image_embedding", "captions": "text_embedding"}


class MappedRows:
    """A table, perhaps mapped from disk in many batches, from which a few rows are wanted at a time."""

    def __init__(self, table: pa.Table) -> None:
        self.count, self.nbytes, self._batches = len(table), table.nbytes, table.to_batches()
        self._starts = np.cumsum([0, *map(len, self._batches)])

    def take(self, positions: Positions) -> list[Pair]:
        if not len(positions):
            return []
        numbers = self._starts.searchsorted(positions, "right") - 1
        rows = zip(numbers.tolist(), (positions - self._starts[numbers]).tolist(), strict=True)
        # Table.take would first join the batches, copying them all.
        found: list[Pair] = pa.concat_batches([self._batches[n].slice(row, 1) for n, row in rows]).to_pylist()
        return found


def read_items(dataset: Snapshot, shard: int, modality: Modality, rows: Positions | None) -> tuple[pa.Table, Halves]:
    """The distinct items among a shard's `rows`, or among all of them."""
    table = dataset.read(shard, [*HIT_COLUMNS, VECTOR_COLUMN[modality]])
    table = table if rows is None or len(rows) == len(table) else table.take(rows)
    if table[VECTOR_COLUMN[modality]].null_count:
        table = table.filter(table[VECTOR_COLUMN[modality]].is_valid())
    firsts = first_occurrences(table[ID_COLUMN[modality]])
    table = table if len(firsts) == len(table) else table.take(firsts)
    return table.select(HIT_COLUMNS), dataset.vectors(table[VECTOR_COLUMN[modality]])


def first_row_ids(dataset: Snapshot, modality: Modality, ids: list[str] | None = None) -> Positions:
    """The sorted row ids of the first pair that has each item. With `ids`, only those."""
    column = ID_COLUMN[modality]
    with open_views(dataset) as connection:
        connection.register("wanted", pa.table({column: pa.array(ids or [], pa.string())}))
        rows = "numbered_pairs" if ids is None else f"numbered_pairs SEMI JOIN wanted USING ({column})"
        query = f"SELECT min(row_id) AS first FROM {rows} WHERE {HAS_VECTOR[modality]} GROUP BY {column} ORDER BY first"
        return np.asarray(connection.execute(query).fetchnumpy()["first"])


def distinct_items(
    dataset: Snapshot, modality: Modality, ids: list[str] | None = None
) -> Iterator[tuple[int, pa.Table, Halves]]:
    """Each shard's items, less those that an earlier shard has. With `ids`, only those."""
    for shard, own in dataset.rows_by_shard(first_row_ids(dataset, modality, ids)):
        if ids is None or len(own):
            yield shard, *read_items(dataset, shard, modality, own)


def all_items(dataset: Snapshot, modality: Modality, ids: list[str] | None = None) -> tuple[pa.Table, Halves]:
    _, tables, vectors = zip(*distinct_items(dataset, modality, ids), strict=True)
    return pa.concat_tables(tables), np.concatenate(vectors)
