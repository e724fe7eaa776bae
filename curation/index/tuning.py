"""Finding the cheapest way to search an index that meets a recall target, against exact search."""

import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import faiss
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pairsift.curation.index.codec import CodeIndex, IndexSpec
from pairsift.curation.index.exact import Floats, scan
from pairsift.curation.index.items import Positions
from pairsift.curation.index.parts import Part
from pairsift.curation.index.queries import Queries
from pairsift.curation.index.storage import ITEMS, Build, numbered, read_mapped
from pairsift.curation.io.shuffle import Bucket, Shuffler
from pairsift.curation.io.tables import matrix_column, matrix_of
from pairsift.schemas.index import RECALL_AT, Tuning

_DEPTHS = np.unique(np.geomspace(RECALL_AT + 1, 4000, 60).astype(int))
# Rescoring one candidate takes about as long as scanning this many bytes of codes.
_RESCORING_COST = 12_000
_QUERIES_AT_A_TIME, _NOT_FOUND = 200, 2**31 - 1
# Each task that tries a setting loads all the codes, so they are few.
_MOST_TASKS = 16
# For each query, a number for each of its true neighbours.
Ranks = NDArray[np.int32]


class StoredCodes(NamedTuple):
    build: Build
    spec: IndexSpec
    items: int
    files: int

    def open(self) -> CodeIndex:
        return self.build.codes(self.files)


class RecallTuner:
    """Queries with their true neighbours: one half to tune on, and one half held out."""

    def __init__(self, shuffler: Shuffler, parts: list[Part], queries: Queries, id_column: str) -> None:
        self._shuffler, self._half = shuffler, len(queries.vectors) // 2
        rows = pa.table({"query": matrix_column(queries.vectors), "partner": pa.array(queries.partners, pa.string())})
        best = faiss.ResultHeap(len(rows), RECALL_AT, keep_max=True)
        for bucket in shuffler.map(partial(_nearest_in_part, shuffler.share(rows), id_column), parts):
            found = bucket.read()
            best.add_result(matrix_of(found["scores"], np.float32), matrix_of(found["positions"], np.int64))
        best.finalize()
        rows, tasks = (
            rows.append_column("truth", matrix_column(best.I)),
            min(_MOST_TASKS, 1 << (len(parts).bit_length() // 2)),
        )
        self._tasks = [shuffler.share(rows.take(own)) for own in np.array_split(np.arange(len(rows)), tasks)]

    def tune(self, codes: StoredCodes, target: float) -> Tuning | None:
        """None if no setting both passes on the tuning half and holds on the other."""
        # For each true neighbour: the clusters visited before its own, and for some probes its place as a candidate.
        visits, places = (
            matrix_of(self._shuffler.collect(partial(_visits, codes), self._tasks)[0], np.int32),
            dict[int, Ranks](),
        )
        for caution in (3, 5):  # standard errors above the target
            if (setting := self._cheapest(codes, visits, places, partial(_passes, target, caution))) is None:
                return None
            probes, depth = setting
            recalls = (places[probes][self._half :] < depth).mean(axis=1)
            if recalls.mean() >= target:
                error = 1.96 * recalls.std() / len(recalls) ** 0.5
                return Tuning(
                    probes=probes,
                    rescored=depth,
                    recall=recalls.mean(),
                    recall_error=error,
                    held_out_queries=len(recalls),
                )
        return None

    def _cheapest(
        self, codes: StoredCodes, visits: Ranks, places: dict[int, Ranks], passes: Callable[[Ranks, int], bool]
    ) -> tuple[int, int] | None:
        """More probes cost a longer scan, and may allow fewer candidates to be rescored."""
        clusters, best, best_cost = codes.spec.clusters, None, float("inf")
        steps = np.unique(np.geomspace(1, clusters, 5 * clusters.bit_length()).round().astype(int)).tolist()
        steps = [probes for probes in steps if passes(visits[: self._half], probes)]
        for probes in steps:
            scanning = probes / clusters * codes.items * codes.spec.code_bytes
            depths = _DEPTHS[scanning + _DEPTHS * _RESCORING_COST < best_cost].tolist()
            if not depths or probes > (1.5 * best[0] if best else 4 * steps[0]) + 1:
                break
            if probes not in places:
                found = self._shuffler.collect(partial(_places, codes, probes, depths[-1]), self._tasks)
                places[probes] = matrix_of(found[0], np.int32)
            if depth := next((depth for depth in depths if passes(places[probes][: self._half], depth)), None):
                best, best_cost = (probes, depth), scanning + depth * _RESCORING_COST
            elif best:
                break
        return best


def _passes(target: float, caution: float, ranks: Ranks, limit: int) -> bool:
    recalls = (ranks < limit).mean(axis=1)
    return bool(recalls.mean() - caution * recalls.std() / len(recalls) ** 0.5 >= target)


def _nearest_in_part(queries: Bucket, id_column: str, part: Part) -> pa.Table:
    """A query's partner gets the lowest score."""
    rows = queries.read()
    scores, positions = scan(part.vectors(), matrix_of(rows["query"], np.float32), RECALL_AT + 1)
    if rows["partner"].null_count < len(rows):
        with part.build.reading(numbered(ITEMS, part.number)) as path:
            ids = read_mapped(path)[id_column].take(pa.array(positions.ravel(), mask=positions.ravel() < 0))
        partners = rows["partner"].take(np.arange(positions.size) // positions.shape[1])
        scores[pc.equal(ids, partners).fill_null(False).to_numpy().reshape(scores.shape)] = -np.inf
    return pa.table({"scores": matrix_column(scores), "positions": matrix_column(positions + part.start)})


def _visits(stored: StoredCodes, queries: Bucket) -> pa.Table:
    codes = stored.open()
    return _ranks_in(queries, lambda vectors, truth: (codes.clusters_in_order(vectors), codes.clusters[truth]))


def _places(stored: StoredCodes, probes: int, depth: int, queries: Bucket) -> pa.Table:
    codes = stored.open()
    return _ranks_in(queries, lambda vectors, truth: (codes.candidates(vectors, probes, depth), truth))


def _ranks_in(queries: Bucket, look: Callable[[Floats, Positions], tuple[Positions, NDArray[np.integer]]]) -> pa.Table:
    """`look` gives a list for each query, and what to find in it for each true neighbour."""
    ranks = []
    for rows in queries.read().to_batches(_QUERIES_AT_A_TIME):
        listed, wanted = look(matrix_of(rows["query"], np.float32), matrix_of(rows["truth"], np.int64))
        matches = listed[:, None, :] == wanted[:, :, None]
        ranks.append(np.where(matches.any(axis=2), matches.argmax(axis=2), _NOT_FOUND))
    return pa.table({"ranks": matrix_column(np.concatenate(ranks).astype(np.int32))})


def queries_per_second(answer: Callable[[Floats], object], queries: Floats) -> float:
    """One query at a time, for up to half a second."""
    answer(queries[:1])
    started, count = time.perf_counter(), 0
    while not count or (count < len(queries) and time.perf_counter() - started < 0.5):
        answer(queries[count : count + 1])
        count += 1
    return round(count / (time.perf_counter() - started), 1)
