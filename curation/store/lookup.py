"""Single pairs by their key: the row, its stored image and its vector."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pairsift.curation.store.folder import key_digits, shard_name
from pairsift.curation.store.snapshot import Snapshot
from pairsift.curation.store.stored_images import IMAGE_COLUMNS, StoredImage
from pairsift.schemas.hits import HIT_COLUMNS, Pair

_CACHED_SHARDS, _CACHED_VECTORS, _READERS = 128, 10_000, 4


class PairLookup:
    """Each method raises KeyError for a key that is not a pair's."""

    def __init__(self, dataset: Snapshot) -> None:
        self.dataset = dataset
        self._digits = key_digits(dataset.manifest.settings["shard_size"])
        self._table = lru_cache(maxsize=_CACHED_SHARDS)(self._read)
        self.image_vector = lru_cache(maxsize=_CACHED_VECTORS)(self._read_vector)

    def key_of(self, number: int) -> str:
        return f"{number:0{len(shard_name(0)) + self._digits}d}"

    def row(self, key: str) -> Pair:
        _, table, position = self._find(key)
        row: Pair = table.slice(position, 1).select(HIT_COLUMNS).to_pylist()[0]
        return row

    def rows_at(self, ordinals: NDArray[np.int64]) -> list[Pair]:
        rows: list[Pair] = self.table_at(ordinals, HIT_COLUMNS).to_pylist()
        return rows

    def table_at(self, ordinals: NDArray[np.int64], columns: Sequence[str]) -> pa.Table:
        """Some of HIT_COLUMNS, for the pairs at those places in the dataset."""
        if not len(ordinals):
            return self.dataset.schema.empty_table().select(columns)
        distinct, order = np.unique(ordinals, return_inverse=True)
        parts = [part for part in self.dataset.rows_by_shard(self.dataset.row_ids_of(distinct)) if len(part[1])]
        with ThreadPoolExecutor(_READERS) as pool:
            tables = pool.map(lambda part: self._table(part[0]).select(columns).take(part[1]), parts)
            return pa.concat_tables(tables).take(order)

    def image(self, key: str) -> bytes:
        shard, table, position = self._find(key)
        where = table.slice(position, 1).select(IMAGE_COLUMNS).to_pylist()[0]
        # The tar's name comes from the shard's number, never from a column, which could name any file.
        tar = self.dataset.stored(shard).images
        if where["image_length"] is None or tar.resolve().name != tar.name:  # a link may not lead to just any file
            raise KeyError(key)
        return StoredImage(tar, **where).read()

    def _read_vector(self, key: str) -> NDArray[np.float16]:
        shard, _, position = self._find(key)
        return self.dataset.vectors(self.dataset.read(shard, ["image_embedding"])[0].slice(position, 1)).copy()

    def _read(self, shard: int) -> pa.Table:
        return self.dataset.read(shard, [*HIT_COLUMNS, *IMAGE_COLUMNS])

    def _find(self, key: str) -> tuple[int, pa.Table, int]:
        shard = int(key[: -self._digits] or -1) if key.isascii() and key.isdecimal() and len(key) < 20 else -1
        position = pc.index(self._table(shard)["key"], key).as_py() if shard in self.dataset.shards else -1
        if position < 0:
            raise KeyError(key)
        return shard, self._table(shard), position
