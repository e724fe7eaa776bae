"""Searching with the effort that an index was tuned to."""

from pairsift.curation.index.codec import CodeIndex
from pairsift.curation.index.exact import Floats, Neighbours, rescore, scan
from pairsift.curation.index.vectors import Vectors
from pairsift.schemas.index import RECALL_AT, Tuning


def search(codes: CodeIndex | None, vectors: Vectors, tuning: Tuning, queries: Floats, k: int) -> Neighbours:
    if codes is None or not tuning.probes:
        return scan(vectors, queries, k)
    return rescore(vectors, queries, codes.candidates(queries, *effort_for(tuning, k)), k)


def effort_for(tuning: Tuning, k: int) -> tuple[int, int]:
    """The clusters to visit and the candidates to rescore, for more hits than the tuning was measured on."""
    wider = max(1, k / RECALL_AT)
    return round(tuning.probes * wider**0.5), max(k, round(tuning.rescored * wider))
