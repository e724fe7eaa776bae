"""Retrieval as `search`, `serve`, `eval` and `verify` rank it: the cosine, less any penalty, and then any reranker."""

import threading
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from pairsift.curation.encoders.phrases import phrase_embedder
from pairsift.curation.index.exact import Floats
from pairsift.curation.index.searching import PairFilter, Searcher
from pairsift.curation.io.files import location
from pairsift.curation.ranking.loading import load_reranker
from pairsift.curation.ranking.reranker import Item, Reranker
from pairsift.curation.store.column_cache import ColumnCache, Mask
from pairsift.curation.store.lookup import PairLookup
from pairsift.curation.store.snapshot import Snapshot
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.gallery_options import RankingOptions
from pairsift.schemas.hits import Hit, Pair
from pairsift.schemas.index import ID_COLUMN, Modality


def item_of(row: Pair, modality: Modality, vector: NDArray[Any], pairs: PairLookup) -> Item:
    return Item(
        row[ID_COLUMN[modality]] or "",
        vector,
        partial(pairs.image, row["key"]) if modality == "images" else row["caption"],
    )


def bank_for(dataset: Snapshot, banks: Sequence[str]) -> Snapshot | None:
    """The first of the banks that the dataset's model embedded."""
    opened = [Snapshot(location(name)) for name in banks]
    return (
        next((bank for bank in opened if bank.model.same_as(dataset.model)), opened[0]).require_model_of(dataset)
        if opened
        else None
    )


class Ranker:
    def __init__(self, dataset: Snapshot, options: RankingOptions) -> None:
        self.dataset, self.options, self.pairs = dataset, options, PairLookup(dataset)
        self.bank = bank_for(dataset, options.bank)
        self._searchers: dict[tuple[Modality, str | None], Searcher] = {}
        self.columns = ColumnCache(dataset, phrase_embedder(dataset.model, options))
        self._opening = threading.Lock()

    @cached_property
    def reranker(self) -> Reranker | None:
        return load_reranker(self.options.rerank, self.dataset, self.options) if self.options.rerank else None

    def searcher(self, among: Modality, corrected: bool = False) -> Searcher:
        method = self.options.hubness if corrected else None
        with self._opening:
            if (among, method) not in self._searchers:
                self._searchers[among, method] = Searcher(self.dataset, among, method, self.bank)
            return self._searchers[among, method]

    def search(
        self,
        vectors: Floats,
        queries: Sequence[Item] | None,
        kind: Modality,
        among: Modality,
        k: int,
        *,
        mask: Mask | None = None,
        exact: bool = False,
    ) -> list[list[Hit]]:
        """Penalties and rerankers apply between texts and images. Any other search is ranked by the cosine."""
        searcher = self.searcher(among, corrected=kind != among)
        only = None if mask is None else PairFilter(mask, self.columns.item_numbers(among), self.pairs)
        if kind == among or not self.reranker:
            return cast(list[list[Hit]], searcher.search(vectors, kind, k, only, exact))
        if queries is None:
            raise PairsiftError("A reranker needs the query's text or image, not its embedding.")
        found = searcher.search(vectors, kind, max(k, self.options.depth), only, exact, with_vectors=True)
        candidates = [[item_of(hit, among, hit.pop("vector"), self.pairs) for hit in hits] for hits in found]
        firsts = [np.array([hit["score"] for hit in hits], np.float32) for hits in found]
        reranked: list[list[Hit]] = []
        for hits, scores in zip(found, self.rescore(queries, candidates, firsts, among), strict=True):
            for hit, score in zip(hits, scores.tolist(), strict=True):
                hit["score"] = score
            reranked.append([*sorted(hits, key=lambda hit: -hit["score"])[:k]])
        return reranked

    def rescore(
        self, queries: Sequence[Item], candidates: Sequence[Sequence[Item]], firsts: list[Floats], among: Modality
    ) -> list[Floats]:
        """The reranker's score of each query's candidates, blended with the score that they had first."""
        assert self.reranker
        pairs = [
            (item, query) if among == "images" else (query, item)
            for query, items in zip(queries, candidates, strict=True)
            for item in items
        ]
        scores = self.reranker.scores(pairs) if pairs else np.zeros(0, np.float32)
        scores = self.options.blend * scores + (1 - self.options.blend) * np.concatenate(firsts)
        return np.split(scores, np.cumsum([len(items) for items in candidates])[:-1])
