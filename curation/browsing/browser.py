"""One snapshot of a dataset, filtered, sorted and made into cards."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import compress
from typing import Literal, cast

import duckdb
import numpy as np
import pyarrow as pa

from pairsift.curation.browsing.filters import Column, as_condition, columns_of
from pairsift.curation.browsing.histograms import binned, commonest
from pairsift.curation.io.files import is_remote
from pairsift.curation.io.tables import as_text, first_occurrences
from pairsift.curation.ranking.ranker import Ranker
from pairsift.curation.store.column_cache import Mask, Ordinals
from pairsift.curation.store.safety import SAFE, UNSAFE, is_rated
from pairsift.schemas.browsing import Card, Filter, Histogram
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.hits import Pair
from pairsift.schemas.index import Modality
from pairsift.schemas.tables import SOURCE_PREFIX

# By which one copy is preferred to another.
SIZE_COLUMNS = ("original_width", "original_height")
_PREPARED_UP_TO = 2_000_000


class Browser:
    def __init__(self, ranker: Ranker) -> None:
        self.ranker, self.dataset, self.cache, self.pairs = ranker, ranker.dataset, ranker.columns, ranker.pairs
        self.columns, self.is_rated = columns_of(self.dataset), is_rated(self.dataset)

    @cached_property
    def version(self) -> str:
        """Changes with anything that the page shows."""
        columns = [(own.record.fingerprint, own.folder.generations()) for own in self.dataset.added.values()]
        return _short_hash(f"{self.dataset.root} {self.dataset.digest} {self.columns} {columns}")

    def prepare(self) -> None:
        """Read now what the first filter would wait for, unless that takes over a few seconds."""
        if 0 < self.dataset.pairs <= _PREPARED_UP_TO and not is_remote(self.dataset.root):
            self.cards_at(self.dataset.shard_starts[:-1], ["similarity"])
            self.ordinal_of(self.pairs.rows_at(np.array([0]))[0]["key"])
            self.ranker.search(
                np.eye(1, self.dataset.dimensions, dtype=np.float32),
                None,
                "captions",
                "images",
                1,
                mask=self.matching([]),
            )

    def image_version(self, key: str) -> str:
        """A key means another image in another dataset, and a browser keeps an image by its address."""
        return _short_hash(self.dataset.shards[self.dataset.shard_of(key)])

    def column(self, name: str) -> Column:
        own = name.lower() if name.lower() in self.columns else name.lower().removeprefix(SOURCE_PREFIX)
        if own not in self.columns:
            raise PairsiftError(f"This dataset has no column “{name[:80]}”.")
        return self.columns[own]

    def conditions(self, filters: Sequence[Filter]) -> list[str]:
        return [as_condition(each, self.column(each.column)) for each in filters]

    def matching(self, filters: Sequence[Filter]) -> Mask:
        return self.cache.matching(self.conditions(filters))

    def histogram(self, name: str, filters: Sequence[Filter]) -> Histogram:
        if not self.dataset.pairs:
            return Histogram(labels=[], counts=[], empty=0, pairs=0)
        with self._values(column := self.column(name), self.matching(filters)) as rows:
            return commonest(rows) if column.kind == "text" else binned(rows.select("value").to_arrow_table()[0])

    def first(self, mask: Mask, count: int, among: Modality, sort: str | None, descending: bool) -> Ordinals:
        """The first pairs in a mask, by a column or as they are stored. Among images, one pair for each image."""
        wanted = count
        while len(ordinals := self._sorted(mask, wanted, sort, descending)) and among == "images":
            distinct = self.one_for_each_image(ordinals)
            if len(distinct) >= count or len(ordinals) < wanted:
                return distinct[:count]
            wanted *= 8
        return ordinals

    def one_for_each_image(self, ordinals: Ordinals) -> Ordinals:
        return ordinals[first_occurrences(self.pairs.table_at(ordinals, ["image_id"])[0])]

    def ordinal_of(self, key: str) -> int:
        if (ordinal := int(self.cache.ordinals([key])[0])) < 0:
            raise KeyError(key)
        return ordinal

    def cards_at(self, ordinals: Ordinals, names: Sequence[str] = ()) -> list[Card]:
        return self._cards(self.pairs.rows_at(ordinals), ordinals.tolist(), names)

    def cards(self, rows: Sequence[Pair], names: Sequence[str] = ()) -> list[Card]:
        """With the values of the named columns. A row that is no longer in the dataset is left out."""
        rows = [row for row in rows if self.dataset.shard_of(row["key"]) in self.dataset.shards]
        if not names and not self.is_rated:  # then no whole column is read, however large the dataset
            return self._cards(rows, [0] * len(rows), ())
        ordinals = self.cache.ordinals([row["key"] for row in rows])
        return self._cards(list(compress(rows, ordinals >= 0)), ordinals[ordinals >= 0].tolist(), names)

    def _cards(self, rows: Sequence[Pair], ordinals: Sequence[int], names: Sequence[str]) -> list[Card]:
        texts = {name: _texts(self.cache.column(self.column(name).name), ordinals) for name in names if rows}
        return [
            {
                **cast(Card, row),
                "path": self.dataset.path_of(row),
                "image": f"api/images/{row['key']}?v={self.image_version(row['key'])}" if row["width"] else None,
                "blurred": self._why_blurred(ordinal),
                "values": {name: own[position] for name, own in texts.items()},
            }
            for position, (row, ordinal) in enumerate(zip(rows, ordinals, strict=True))
        ]

    def _why_blurred(self, ordinal: int) -> Literal["unsafe", "unrated"] | None:
        if not self.is_rated or self._ratings[0][ordinal]:
            return None
        return "unsafe" if self._ratings[1][ordinal] else "unrated"

    @cached_property
    def _ratings(self) -> tuple[Mask, Mask]:
        return self.cache.matching([SAFE]), self.cache.matching([UNSAFE])

    def _sorted(self, mask: Mask, count: int, sort: str | None, descending: bool) -> Ordinals:
        if sort is None or not mask.any():
            return np.flatnonzero(mask)[:count]
        with self._values(self.column(sort), mask) as rows:
            ordered = rows.order(f"value {'DESC' if descending else 'ASC'} NULLS LAST, ordinal").limit(count)
            return np.asarray(ordered.select("ordinal").fetchnumpy()["ordinal"])

    @contextmanager
    def _values(self, column: Column, mask: Mask) -> Iterator[duckdb.DuckDBPyRelation]:
        """The `value` and `ordinal` of each pair in the mask."""
        table = pa.table({column.name: self.cache.column(column.name), " at": np.arange(len(mask)), " passes": mask})
        with self.cache.cursor() as cursor:
            yield cursor.from_arrow(table).filter('" passes"').select(f'{column.sql} AS value, " at" AS ordinal')


def _texts(column: pa.ChunkedArray, ordinals: Sequence[int]) -> list[str | None]:
    """`take` would first join the column's chunks."""
    chunks = [chunk for ordinal in ordinals for chunk in column[ordinal : ordinal + 1].chunks]
    texts: list[str | None] = as_text(pa.chunked_array(chunks, column.type)).to_pylist()
    return texts


def _short_hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:12]
