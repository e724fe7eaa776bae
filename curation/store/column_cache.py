"""Whole columns in memory, each read when it is first wanted, so that a filter takes milliseconds.

A pair's ordinal is its place in the dataset's stored order, counted from 0 across all shards.
"""

import os
import re
import threading
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from cachetools import LRUCache
from numpy.typing import NDArray

from pairsift.curation.filters.conditions import ROW_ID, further_names, is_named_in, rows_where
from pairsift.curation.io.sql import connect_sealed, quoted
from pairsift.curation.store.snapshot import Snapshot
from pairsift.curation.store.views import PhraseEmbedder, matching_row_ids, open_views, roles_of
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.index import HAS_VECTOR, ID_COLUMN, Modality
from pairsift.schemas.tables import EMBEDDINGS

# For each pair.
Mask = NDArray[np.bool_]
Ordinals = NDArray[np.int64]
_CACHED_BYTES, _BATCH_ROWS = 2_000_000_000, 100_000
# With these words, a condition can read columns that it does not name, or some that are too large to hold.
_NEEDS_THE_FILES = ("pairs", "columns", *EMBEDDINGS)
_VOLATILE = re.compile(r"\b(random|now|today|age|\w*uuid\w*) *\(|current_|localtime", re.IGNORECASE)


class ColumnCache:
    def __init__(self, dataset: Snapshot, embed: PhraseEmbedder) -> None:
        self.dataset, self._embed = dataset, embed
        self._cache: LRUCache[Hashable, Any] = LRUCache(_CACHED_BYTES, lambda value: value.nbytes + 1000)
        self._filling = threading.RLock()

    def column(self, name: str) -> pa.ChunkedArray:
        """As a condition sees it."""
        return self._cached(("column", name), partial(self._read, name))

    def matching(self, conditions: Sequence[str]) -> Mask:
        """Which pairs meet all the conditions."""
        mask = np.ones(self.dataset.pairs, bool)
        for condition in conditions if self.dataset.pairs else ():
            evaluate = partial(self._evaluate, condition)
            mask &= evaluate() if _VOLATILE.search(condition) else self._cached(("mask", condition), evaluate)
        return mask

    def item_numbers(self, modality: Modality) -> NDArray[np.int32]:
        """For each pair, the number of its image or caption in order of first appearance, or -1 if it has none."""
        return self._cached(("items", modality), partial(self._number_items, modality))

    def ordinals(self, keys: Sequence[str]) -> Ordinals:
        """-1 for a key that is not a pair's."""
        if not self.dataset.pairs:
            return np.full(len(keys), -1)
        numbers, order = self._cached("keys", self._sort_keys)
        wanted = np.array(
            [int(key) if key.isascii() and key.isdecimal() and len(key) < 19 else -1 for key in keys], int
        )
        places = numbers.searchsorted(wanted).clip(max=len(numbers) - 1)
        return np.where(numbers[places] == wanted, order[places], -1)

    def cursor(self) -> duckdb.DuckDBPyConnection:
        """For queries over these columns. It can reach no file."""
        return connect_sealed(threads=min(4, os.cpu_count() or 1))

    def _cached[Value](self, key: Hashable, compute: Callable[[], Value]) -> Value:
        with self._filling:
            value: Value = self._cache[key] if key in self._cache else compute()
            with suppress(ValueError):  # larger than the whole cache
                self._cache[key] = value
            return value

    def _read(self, name: str) -> pa.ChunkedArray:
        added = [columns for columns in self.dataset.added.values() if name in columns.schema.names]
        with (
            open_views(self.dataset, added=added) as connection,
            rows_where(connection, "wide_pairs", roles_of(self.dataset), None, quoted(name)) as rows,
        ):
            return rows.to_arrow_table(_BATCH_ROWS)[0]

    def _evaluate(self, condition: str) -> Mask:
        mask = np.zeros(self.dataset.pairs, bool)
        if not any(is_named_in(word, condition) for word in _NEEDS_THE_FILES):
            with suppress(PairsiftError):  # the files then give the answer, or the message that lists every column
                mask[self._meeting(condition)] = True
                return mask
        mask[self.dataset.ordinals_of(matching_row_ids(self.dataset, condition, self._embed))] = True
        return mask

    def _meeting(self, condition: str) -> Ordinals:
        stored = self.dataset.schema.names
        names = [
            name for name in (*stored, *further_names(stored, roles_of(self.dataset))) if is_named_in(name, condition)
        ]
        with self.cursor() as cursor:
            columns = {name: self.column(name) for name in names} | {"row_id": np.arange(self.dataset.pairs)}
            cursor.register("named", pa.table(columns))
            with rows_where(cursor, "named", [], condition) as passing:
                return np.asarray(passing.fetchnumpy()[ROW_ID])

    def _number_items(self, modality: Modality) -> NDArray[np.int32]:
        has_item = self.matching([HAS_VECTOR[modality]])
        ids = self._read(ID_COLUMN[modality]).filter(has_item).cast(pa.large_string())
        numbers = np.full(self.dataset.pairs, -1, np.int32)
        numbers[has_item] = pc.dictionary_encode(ids.combine_chunks(), null_encoding="encode").indices.to_numpy()
        return numbers

    def _sort_keys(self) -> NDArray[np.int64]:
        numbers = self._read("key").cast(pa.int64()).to_numpy()
        order = np.argsort(numbers, kind="stable")
        return np.stack([numbers[order], order])
