"""Single pairs by their key: the row, its stored image and its vector."""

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

CACHED_SHARDS, _READERS = 128, 4


class PairLookup:
    """Each method raises KeyError for a key that is not a pair's."""

    def __init__(self, dataset: Snapshot) -> None:
        self.dataset = dataset
        self._digits = key_digits(dataset.manifest.settings["shard_size"])
        self._table = lru_cache(maxsize=CACHED_SHARDS)(self._read)

    def key_of(self, number: int) -> str:
        return f"{number:0{len(shard_name(0)) + self._digits}d}"

    def row(self, key: str) -> Pair:
        _, table, position = self._find(key)
        row: Pair = table.slice(position, 1).select(HIT_COLUMNS).to_pylist()[0]
        return row

    def rows_at(self, ordinals: NDArray[np.int64]) -> list[Pair]:
        """The pairs at those places in the dataset."""
        distinct, order = np.unique(ordinals, return_inverse=True)
        parts = [part for part in self.dataset.rows_by_shard(self.dataset.row_ids_of(distinct)) if len(part[1])]
        with ThreadPoolExecutor(_READERS) as pool:
            tables = pool.map(lambda part: self._table(part[0]).select(HIT_COLUMNS).take(part[1]), parts)
            rows: list[Pair] = [row for table in tables for row in table.to_pylist()]
        return [rows[position].copy() for position in order]

    def image(self, key: str) -> bytes:
        shard, table, position = self._find(key)
        where = table.slice(position, 1).select(IMAGE_COLUMNS).to_pylist()[0]
        # The tar's name comes from the shard's number, never from a column, which could name any file.
        tar = self.dataset.stored(shard).images
        if where["image_length"] is None or tar.resolve().name != tar.name:  # a link may not lead to just any file
            raise KeyError(key)
        return StoredImage(tar, **where).read()

    def image_vector(self, key: str) -> NDArray[np.float16]:
        shard, _, position = self._find(key)
        return self.dataset.vectors(self.dataset.read(shard, ["image_embedding"])[0].slice(position, 1))

    def first_images(self, count: int) -> list[Pair]:
        rows: dict[str, Pair] = {}
        for shard in self.dataset.shards:
            for row in self._table(shard)[: 20 * count].select(HIT_COLUMNS).to_pylist():
                rows.setdefault(row["image_id"], row)
            if len(rows) >= count:
                break
        return list(rows.values())[:count]

    def _read(self, shard: int) -> pa.Table:
        return self.dataset.read(shard, [*HIT_COLUMNS, *IMAGE_COLUMNS])

    def _find(self, key: str) -> tuple[int, pa.Table, int]:
        shard = int(key[: -self._digits] or -1) if key.isascii() and key.isdecimal() and len(key) < 20 else -1
        position = pc.index(self._table(shard)["key"], key).as_py() if shard in self.dataset.shards else -1
        if position < 0:
            raise KeyError(key)
        return shard, self._table(shard), position
