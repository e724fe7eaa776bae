"""Finding the cheapest way to search an index that meets a recall target, against exact search."""

import time
from collections.abc import Callable
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from pairsift.curation.index.codec import CodeIndex
from pairsift.curation.index.exact import Floats, Neighbours, rescore, scan
from pairsift.curation.index.items import Positions
from pairsift.curation.index.queries import Queries
from pairsift.curation.index.storage import Build
from pairsift.curation.index.vectors import Halves
from pairsift.schemas.index import RECALL_AT, Tuning

_DEPTHS = np.unique(np.geomspace(RECALL_AT + 1, 4000, 60).astype(int))
# Rescoring one candidate takes about as long as scanning this many bytes of codes.
_RESCORING_COST = 12_000
_PILOT_QUERIES = 100


def search(codes: CodeIndex | None, vectors: Halves, tuning: Tuning, queries: Floats, k: int) -> Neighbours:
    if codes is None or not tuning.probes:
        return scan(vectors, queries, k)
    return rescore(vectors, queries, codes.candidates(queries, *effort_for(tuning, k)), k)


def effort_for(tuning: Tuning, k: int) -> tuple[int, int]:
    """The clusters to visit and the candidates to rescore, for more hits than the tuning was measured on."""
    wider = max(1, k / RECALL_AT)
    return round(tuning.probes * wider**0.5), max(k, round(tuning.rescored * wider))


class RecallTuner:
    """Queries with their true neighbours: one half to tune on, and one half held out."""

    def __init__(self, build: Build, queries: Queries, id_column: Literal["image_id", "caption_id"]) -> None:
        self._vectors, self._queries = build.vectors, queries.vectors
        nearest = scan(build.vectors, queries.vectors, RECALL_AT + 1)[1]
        for row, partner in zip(nearest, queries.partners, strict=True):
            own = [
                position
                for position, item in enumerate(build.rows.take(row) if partner else ())
                if item[id_column] == partner
            ]
            if own:
                row[own[0] : -1] = row[own[0] + 1 :].copy()
        self._truth = nearest[:, :RECALL_AT]
        self._half = len(nearest) // 2

    def tune(self, codes: CodeIndex, target: float) -> Tuning | None:
        """None if no setting both passes on the tuning half and holds on the other."""
        for caution in (3, 5):  # standard errors above the target
            if (setting := self._cheapest(codes, target, caution)) is None:
                return None
            probes, depth = setting
            recalls = (self._ranks(codes, slice(self._half, None), probes, depth) < depth).mean(axis=1)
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

    def _cheapest(self, codes: CodeIndex, target: float, caution: float) -> tuple[int, int] | None:
        index, best, best_cost = codes.index, None, float("inf")
        for probes in np.unique(
            np.geomspace(1, index.nlist, 4 * index.nlist.bit_length()).round().astype(int)
        ).tolist():
            scanning = probes / index.nlist * index.ntotal * index.code_size
            depths = _DEPTHS[scanning + _DEPTHS * _RESCORING_COST < best_cost]
            if not len(depths) or (best and probes > 2 * best[0]):
                break
            deepest = int(depths[-1])
            if (
                self._ranks(codes, slice(min(_PILOT_QUERIES, self._half)), probes, deepest) < deepest
            ).mean() < target - 0.02:
                continue
            recalls = (self._ranks(codes, slice(self._half), probes, deepest)[None] < depths[:, None, None]).mean(
                axis=2
            )
            enough = recalls.mean(axis=1) - caution * recalls.std(axis=1) / self._half**0.5 >= target
            if enough.any():
                best = probes, int(depths[enough.argmax()])
                best_cost = scanning + best[1] * _RESCORING_COST
        return best

    def _ranks(self, codes: CodeIndex, rows: slice, probes: int, depth: int) -> NDArray[np.intp]:
        """Where each true neighbour stands among the candidates, or `depth` if it is not one."""
        candidates: Positions = codes.candidates(self._queries[rows], probes, depth)
        matches = candidates[:, None, :] == self._truth[rows][:, :, None]
        return np.where(matches.any(axis=2), matches.argmax(axis=2), depth)


def queries_per_second(answer: Callable[[Floats], object], queries: Floats) -> float:
    """One query at a time, for up to half a second."""
    answer(queries[:1])
    started, count = time.perf_counter(), 0
    while not count or (count < len(queries) and time.perf_counter() - started < 0.5):
        answer(queries[count : count + 1])
        count += 1
    return round(count / (time.perf_counter() - started), 1)
