"""Searching one modality of a dataset: through its index where that is current, and by scanning the rest."""

import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from cachetools import LRUCache

from pairsift.curation.filters.rows import Condition
from pairsift.curation.index.exact import Floats, Neighbours, scan
from pairsift.curation.index.items import ID_COLUMN, VECTOR_COLUMN, Halves, read_items
from pairsift.curation.index.storage import build_of, read_report, valid_pins
from pairsift.curation.index.tuning import search
from pairsift.curation.store.dataset import Dataset
from pairsift.curation.store.source_columns import conform, stored_schema
from pairsift.schemas.index import Modality, Tuning
from pairsift.schemas.tables import SOURCE_PREFIX

Hit = dict[str, Any]
_CACHED_BYTES = 1_000_000_000


class Searcher:
    def __init__(self, dataset: Dataset, modality: Modality) -> None:
        self._dataset, self._modality = dataset, modality
        self._report = report = read_report(dataset, modality)
        pins = valid_pins(dataset, report) if report else []
        self._indexed_items = pins[-1].end if pins else 0
        self.unindexed_shards = list(dataset.shards)[len(pins) :]
        if report and self._indexed_items:
            self._build = build_of(dataset, report.build)
            self._codes = self._build.open(report)
        self._cache: LRUCache[int, tuple[pa.Table, Halves]] = LRUCache(
            _CACHED_BYTES, lambda part: part[0].nbytes + part[1].nbytes + 1
        )
        self._caching = threading.Lock()

    def search(self, queries: Floats, kind: Modality, k: int, where: str | None, exact: bool) -> list[list[Hit]]:
        """The best `k` distinct items for each query. A condition is applied first, and the search is then exact."""
        best: list[dict[str, Hit]] = [{} for _ in queries]
        for (scores, positions), item in self._parts(queries, kind, k, where, exact):
            for query, hits in enumerate(best):
                floor = min(hit["score"] for hit in hits.values()) if len(hits) >= k else -np.inf
                for score, position in zip(scores[query].tolist(), positions[query].tolist(), strict=True):
                    if position >= 0 and score > floor:
                        hit = item(position) | {"score": score}
                        hits.setdefault(hit[ID_COLUMN[self._modality]], hit)
                best[query] = dict(sorted(hits.items(), key=lambda entry: -entry[1]["score"])[:k])
        return [list(hits.values()) for hits in best]

    def _parts(
        self, queries: Floats, kind: Modality, k: int, where: str | None, exact: bool
    ) -> Iterator[tuple[Neighbours, Callable[[int], Hit]]]:
        if self._report and self._indexed_items and not where:
            tuning = Tuning() if exact else self._report.tunings[kind]
            vectors = self._build.vectors[: self._indexed_items]  # items of shards that have changed are cut off
            yield search(self._codes, vectors, tuning, queries, k), self._build.item
        for shard in self._dataset.shards if where else self.unindexed_shards:
            if part := self._matching(shard, where) if where else self._whole(shard):
                table, vectors = part
                yield scan(vectors, queries, k), lambda position, table=table: table.slice(position, 1).to_pylist()[0]  # type: ignore[misc]

    def _whole(self, shard: int) -> tuple[pa.Table, Halves]:
        with self._caching:
            part = self._cache.get(shard) or read_items(self._dataset, shard, self._modality, None)
            self._cache[shard] = part
            return part

    def _matching(self, shard: int, where: str) -> tuple[pa.Table, Halves] | None:
        manifest = self._dataset.manifest
        table = self._dataset.read(shard, without=list(VECTOR_COLUMN.values()))
        own = [field for field in table.schema if not field.name.startswith(SOURCE_PREFIX)]
        table = conform(table, pa.schema([*own, *stored_schema(manifest)]))  # later inputs may have added columns
        numeric = {name for record in manifest.inputs for name in record.numeric_text_columns}
        objections = Condition(where, numeric, {field.name: field.name for field in own}).objections(table)
        rows = np.flatnonzero([objection is None for objection in objections])
        return read_items(self._dataset, shard, self._modality, rows) if len(rows) else None
