"""Searching one modality of a dataset: through its index where that is current, and by scanning the rest."""

import threading
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from cachetools import LRUCache

from pairsift.curation.filters.rows import Condition
from pairsift.curation.index.exact import Floats, Neighbours, scan
from pairsift.curation.index.hubness import Correction, unfolding
from pairsift.curation.index.items import ID_COLUMN, Halves, MappedRows, read_items
from pairsift.curation.index.reports import index_name, read_report, valid_pins
from pairsift.curation.index.storage import Build
from pairsift.curation.index.tuning import search
from pairsift.curation.io.tables import conform
from pairsift.curation.store.snapshot import Snapshot
from pairsift.curation.store.source_columns import stored_schema
from pairsift.schemas.index import Hubness, Modality, Tuning
from pairsift.schemas.tables import EMBEDDINGS, SOURCE_PREFIX

Hit = dict[str, Any]
_CACHED_BYTES = 1_000_000_000


class _Part(NamedTuple):
    rows: MappedRows
    vectors: Halves
    search: Callable[[Floats, int], Neighbours]


class Searcher:
    def __init__(
        self, dataset: Snapshot, modality: Modality, hubness: Hubness | None = None, bank: Snapshot | None = None
    ) -> None:
        self._dataset, self._modality = dataset, modality
        report = read_report(dataset, index_name(modality, hubness))
        self._report = report = (
            report if report and report.bank == (bank.digest if bank and hubness else None) else None
        )
        pins = valid_pins(dataset, report) if report else []
        self._indexed_items = pins[-1].end if pins else 0
        self.unindexed_shards = list(dataset.shards)[len(pins) :]
        self._correction = None
        if report and self._indexed_items:
            self._build = Build.of(dataset, report)
            self._codes = self._build.open(report)
            self._correction = hubness and Correction.load(hubness, self._build.folder)
        elif hubness:
            self._correction = Correction.from_dataset(hubness, bank or dataset, modality)
        self._cache: LRUCache[int, _Part] = LRUCache(
            _CACHED_BYTES, lambda part: part.rows.nbytes + part.vectors.nbytes + 1
        )
        self._caching = threading.Lock()

    def search(
        self,
        queries: Floats,
        kind: Modality,
        k: int,
        where: str | None = None,
        exact: bool = False,
        with_vectors: bool = False,
    ) -> list[list[Hit]]:
        """The best `k` distinct items for each query. A condition is applied first, and the search is then exact."""
        queries = unfolding(queries) if self._correction else queries
        best: list[list[Hit]] = [[] for _ in queries]
        floors = np.full((len(queries), 1), -np.inf, np.float32)
        for part in self._parts(kind, where, exact):
            scores, positions = part.search(queries, k)
            better = (positions >= 0) & (scores > floors)
            found = part.rows.take(positions[better])
            for hit, score, position in zip(found, scores[better].tolist(), positions[better].tolist(), strict=True):
                hit["score"] = score
                if with_vectors:
                    hit["vector"] = part.vectors[position, : self._dataset.dimensions].copy()
            done = 0
            for query, count in enumerate(better.sum(axis=1).tolist()):
                if count:
                    best[query] = hits = self._merged(best[query], found[done : (done := done + count)], k)
                    floors[query] = hits[-1]["score"] if len(hits) == k else -np.inf
        return best

    def _merged(self, earlier: list[Hit], later: list[Hit], k: int) -> list[Hit]:
        seen = {hit[ID_COLUMN[self._modality]] for hit in earlier}
        fresh = [hit for hit in later if hit[ID_COLUMN[self._modality]] not in seen]
        return sorted(earlier + fresh, key=lambda hit: -hit["score"])[:k] if earlier else later

    def _parts(self, kind: Modality, where: str | None, exact: bool) -> Iterator[_Part]:
        if self._report and self._indexed_items and not where:
            tuning = Tuning() if exact else self._report.tunings[kind]
            vectors = self._build.vectors[: self._indexed_items]  # items of shards that have changed are cut off
            yield _Part(self._build.rows, vectors, partial(search, self._codes, vectors, tuning))
        for shard in self._dataset.shards if where else self.unindexed_shards:
            if part := self._matching(shard, where) if where else self._whole(shard):
                yield part

    def _read(self, shard: int, rows: Any) -> _Part:
        table, vectors = read_items(self._dataset, shard, self._modality, rows)
        if self._correction:
            vectors = self._correction.folded(vectors, table["image_id"].to_pylist())
        return _Part(MappedRows(table), vectors, partial(scan, vectors))

    def _whole(self, shard: int) -> _Part:
        with self._caching:
            self._cache[shard] = part = self._cache.get(shard) or self._read(shard, None)
            return part

    def _matching(self, shard: int, where: str) -> _Part | None:
        manifest = self._dataset.manifest
        table = self._dataset.read(shard, without=EMBEDDINGS)
        own = [field for field in table.schema if not field.name.startswith(SOURCE_PREFIX)]
        table = conform(table, pa.schema([*own, *stored_schema(manifest)]))  # later inputs may have added columns
        numeric = {name for record in manifest.inputs for name in record.numeric_text_columns}
        objections = Condition(where, numeric, {field.name: field.name for field in own}).objections(table)
        rows = np.flatnonzero([objection is None for objection in objections])
        return self._read(shard, rows) if len(rows) else None
