"""A gallery's items: each distinct image, or caption, with the first pair that has it."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pairsift.curation.sql import connect, literal_paths
from pairsift.curation.store.dataset import Dataset
from pairsift.schemas.index import Modality

Halves = NDArray[np.float16]
ID_COLUMN: dict[Modality, str] = {"images": "image_id", "captions": "caption_id"}
VECTOR_COLUMN: dict[Modality, str] = {"images": "image_embedding", "captions": "text_embedding"}
HIT_COLUMNS = ["uid", "image_id", "caption_id", "key", "url", "caption", "width", "height"]
_ROW_BITS = 20  # a shard has at most 100,000 rows


def read_items(
    dataset: Dataset, shard: int, modality: Modality, rows: NDArray[np.int64] | None
) -> tuple[pa.Table, Halves]:
    """The distinct items among a shard's `rows`, or among all of them."""
    table = dataset.read(shard, [*HIT_COLUMNS, VECTOR_COLUMN[modality]])
    table = table if rows is None or len(rows) == len(table) else table.take(rows)
    if table[VECTOR_COLUMN[modality]].null_count:
        table = table.filter(table[VECTOR_COLUMN[modality]].is_valid())
    codes = table[ID_COLUMN[modality]].combine_chunks().dictionary_encode(null_encoding="encode").indices.to_numpy()
    firsts = np.unique(codes, return_index=True)[1]
    table = table if len(firsts) == len(table) else table.take(firsts)
    return table.select(HIT_COLUMNS), dataset.vectors(table[VECTOR_COLUMN[modality]])


def distinct_items(dataset: Dataset, modality: Modality, scratch: Path) -> Iterator[tuple[int, pa.Table, Halves]]:
    """Each shard's items, less those that an earlier shard has."""
    embedded = "true" if modality == "images" else "similarity IS NOT NULL"
    with connect(scratch) as connection:
        firsts = connection.execute(
            f"""
            SELECT min((file_index::BIGINT << {_ROW_BITS}) + file_row_number) AS place
            FROM read_parquet($1, hive_partitioning = false) WHERE {embedded}
            GROUP BY {ID_COLUMN[modality]} ORDER BY place
            """,
            [literal_paths(map(dataset.pairs_path, dataset.shards))],
        ).fetchnumpy()["place"]
    places = np.asarray(firsts)
    for position, shard in enumerate(dataset.shards):
        start, stop = np.searchsorted(places, [position << _ROW_BITS, (position + 1) << _ROW_BITS])
        yield shard, *read_items(dataset, shard, modality, places[start:stop] - (position << _ROW_BITS))
