"""Searching one modality of a dataset: through its index where that is current, and by scanning the rest."""

import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple, NotRequired, cast

import numpy as np
from numpy.typing import NDArray

from pairsift.curation.index.approximate import search
from pairsift.curation.index.codec import CodeIndex
from pairsift.curation.index.exact import Floats, inner_products
from pairsift.curation.index.filtering import first_pairs, search_allowed
from pairsift.curation.index.hubness import Correction, unfolding
from pairsift.curation.index.items import MappedRows, read_items
from pairsift.curation.index.reports import index_name, read_report, valid_pins
from pairsift.curation.index.storage import BANK, Build
from pairsift.curation.index.vectors import Halves, Vectors
from pairsift.curation.store.column_cache import Mask, Ordinals
from pairsift.curation.store.lookup import PairLookup
from pairsift.curation.store.snapshot import Snapshot
from pairsift.schemas.hits import Hit
from pairsift.schemas.index import ID_COLUMN, Hubness, Modality, Tuning

_CACHED_BYTES = 1_000_000_000


class Candidate(Hit):
    """A hit for a reranker."""

    vector: NotRequired[Halves]


@dataclass
class _Part:
    """The distinct items of a run of shards: those that the index covers, or one other."""

    rows: MappedRows
    vectors: Vectors
    # The ordinals of the shards' pairs.
    pairs: range
    codes: CodeIndex | None = None
    tunings: dict[Modality, Tuning] = field(default_factory=dict)
    _own: Ordinals | None = None

    def own_pairs(self, numbers: NDArray[np.int32]) -> Ordinals:
        """For each item, the ordinal of the pair in `rows`."""
        if self._own is None:
            distinct, firsts = np.unique(numbers[self.pairs.start : self.pairs.stop], return_index=True)
            self._own = self.pairs.start + np.sort(firsts[distinct >= 0])
        return self._own


class PairFilter(NamedTuple):
    """Which pairs a search may return."""

    mask: Mask
    # Each pair's item, as `ColumnCache` numbers them.
    numbers: NDArray[np.int32]
    lookup: PairLookup


class Searcher:
    def __init__(
        self, dataset: Snapshot, modality: Modality, hubness: Hubness | None = None, bank: Snapshot | None = None
    ) -> None:
        self._dataset, self._modality = dataset, modality
        report = read_report(dataset, index_name(modality, hubness))
        report = report if report and report.bank == (bank.digest if bank and hubness else None) else None
        pins = valid_pins(dataset, report) if report else []
        ranges = [range(*bounds) for bounds in pairwise(dataset.shard_starts.tolist())]
        self._unindexed = dict(list(zip(dataset.shards, ranges, strict=True))[len(pins) :])
        self._indexed, self._correction = None, None
        if report and pins and pins[-1].end:
            build = Build.of(dataset, report)
            rows, vectors, codes = build.open(report)
            vectors = vectors.first(pins[-1].end)  # less those of shards that have changed
            self._indexed = _Part(rows, vectors, range(ranges[len(pins) - 1].stop), codes, report.tunings)
            self._correction = hubness and Correction.load(hubness, build.folder / BANK)
        elif hubness:
            self._correction = Correction.from_dataset(hubness, bank or dataset, modality)
        self._cached: dict[int, _Part] = {}
        self._room, self._caching = _CACHED_BYTES, threading.Lock()

    @property
    def unindexed_shards(self) -> list[int]:
        return list(self._unindexed)

    def search(
        self,
        queries: Floats,
        kind: Modality,
        k: int,
        only: PairFilter | None = None,
        exact: bool = False,
        with_vectors: bool = False,
    ) -> list[list[Candidate]]:
        """The best `k` distinct items for each query, each as the first of its pairs that the filter passes."""
        queries = unfolding(queries) if self._correction else queries
        best: list[list[Candidate]] = [[] for _ in queries]
        floors = np.full((len(queries), 1), -np.inf, np.float32)
        firsts = first_pairs(only.numbers, only.mask) if only else np.zeros(0, np.int64)
        for part in self._parts(only.mask if only else None):
            how = part.codes, part.vectors, Tuning() if exact else part.tunings.get(kind, Tuning()), queries, k
            if only:
                passing = firsts[only.numbers[own := part.own_pairs(only.numbers)]]
            scores, positions = search_allowed(*how, passing >= 0) if only else search(*how)
            better = (positions >= 0) & (scores > floors)
            rows = part.rows.take(chosen := positions[better])
            if only and len(others := np.flatnonzero(passing[chosen] != own[chosen])):
                for place, row in zip(others, only.lookup.rows_at(passing[chosen[others]]), strict=True):
                    rows[place] = row
            found = cast(list[Candidate], rows)
            for hit, score, position in zip(found, scores[better].tolist(), chosen.tolist(), strict=True):
                hit["score"], hit["path"] = score, self._dataset.path_of(hit)
                if with_vectors:
                    hit["vector"] = part.vectors[position : position + 1][0, : self._dataset.dimensions].copy()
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

    def inner_products(self, query: Floats, numbers: NDArray[np.int32]) -> Floats:
        """Of one vector with every item, by the item's number."""
        products = np.zeros(numbers.max(initial=-1) + 1, np.float32)
        for part in self._parts(None):
            products[numbers[part.own_pairs(numbers)]] = inner_products(part.vectors, query)
        return products

    def _parts(self, mask: Mask | None) -> Iterator[_Part]:
        if self._indexed:
            yield self._indexed
        for shard, pairs in self._unindexed.items():
            if mask is None or mask[pairs.start : pairs.stop].any():
                yield self._shard(shard)

    def _shard(self, shard: int) -> _Part:
        """The first that fit stay in memory. Every search reads all in turn, so evicting would drop each too soon."""
        with self._caching:
            if (part := self._cached.get(shard)) is None:
                part = self._read(shard)
                if (size := part.rows.nbytes + part.vectors.nbytes) <= self._room:
                    self._cached[shard], self._room = part, self._room - size
            return part

    def _read(self, shard: int) -> _Part:
        table, vectors = read_items(self._dataset, shard, self._modality, None)
        if self._correction:
            vectors = self._correction.folded(vectors, table["image_id"].to_pylist())
        return _Part(MappedRows(table), vectors, self._unindexed[shard])
