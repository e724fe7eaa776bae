"""Searching one modality of a dataset: through its index where that is current, and by scanning the rest."""

import threading
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple, NotRequired, cast

import numpy as np
from cachetools import LRUCache

from pairsift.curation.index.exact import Floats, Neighbours, scan
from pairsift.curation.index.hubness import Correction, unfolding
from pairsift.curation.index.items import ID_COLUMN, Halves, MappedRows, Positions, read_items
from pairsift.curation.index.reports import index_name, read_report, valid_pins
from pairsift.curation.index.storage import Build
from pairsift.curation.index.tuning import search
from pairsift.curation.store.snapshot import Snapshot
from pairsift.schemas.hits import Hit
from pairsift.schemas.index import Hubness, Modality, Tuning

_CACHED_BYTES = 1_000_000_000


class Candidate(Hit):
    """A hit for a reranker."""

    vector: NotRequired[Halves]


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
        row_ids: Positions | None = None,
        exact: bool = False,
        with_vectors: bool = False,
    ) -> list[list[Candidate]]:
        """The best `k` distinct items for each query. With `row_ids`, an exact search of only those rows."""
        queries = unfolding(queries) if self._correction else queries
        best: list[list[Candidate]] = [[] for _ in queries]
        floors = np.full((len(queries), 1), -np.inf, np.float32)
        for part in self._parts(kind, exact) if row_ids is None else self._parts_of(row_ids):
            scores, positions = part.search(queries, k)
            better = (positions >= 0) & (scores > floors)
            found = cast(list[Candidate], part.rows.take(positions[better]))
            for hit, score, position in zip(found, scores[better].tolist(), positions[better].tolist(), strict=True):
                hit["score"], hit["path"] = score, self._dataset.path_of(hit)
                if with_vectors:
                    hit["vector"] = part.vectors[position, : self._dataset.dimensions].copy()
            done = 0
            for query, count in enumerate(better.sum(axis=1).tolist()):
                if count:
                    best[query] = hits = self._merged(best[query], found[done : (done := done + count)], k)
                    floors[query] = hits[-1]["score"] if len(hits) == k else -np.inf
        return best

    def _merged(self, earlier: list[Candidate], later: list[Candidate], k: int) -> list[Candidate]:
        seen = {hit[ID_COLUMN[self._modality]] for hit in earlier}
        fresh = [hit for hit in later if hit[ID_COLUMN[self._modality]] not in seen]
        return sorted(earlier + fresh, key=lambda hit: -hit["score"])[:k] if earlier else later

    def _parts(self, kind: Modality, exact: bool) -> Iterator[_Part]:
        if self._report and self._indexed_items:
            tuning = Tuning() if exact else self._report.tunings[kind]
            vectors = self._build.vectors[: self._indexed_items]  # items of shards that have changed are cut off
            yield _Part(self._build.rows, vectors, partial(search, self._codes, vectors, tuning))
        yield from map(self._whole, self.unindexed_shards)

    def _parts_of(self, row_ids: Positions) -> Iterator[_Part]:
        return (self._read(shard, rows) for shard, rows in self._dataset.rows_by_shard(row_ids) if len(rows))

    def _read(self, shard: int, rows: Positions | None) -> _Part:
        table, vectors = read_items(self._dataset, shard, self._modality, rows)
        if self._correction:
            vectors = self._correction.folded(vectors, table["image_id"].to_pylist())
        return _Part(MappedRows(table), vectors, partial(scan, vectors))

    def _whole(self, shard: int) -> _Part:
        with self._caching:
            self._cache[shard] = part = self._cache.get(shard) or self._read(shard, None)
            return part
