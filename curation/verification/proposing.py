"""Sampling queries, and each proposer's ranking for them."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from pairsift.curation.index.exact import widened
from pairsift.curation.index.items import all_items
from pairsift.curation.ranking.ranker import Ranker, item_of
from pairsift.curation.store.snapshot import Snapshot
from pairsift.curation.store.views import open_views
from pairsift.curation.verification.batch import read_rows, write_rows
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.gallery_options import RankingOptions
from pairsift.schemas.index import HAS_VECTOR, ID_COLUMN, OTHER, Modality
from pairsift.schemas.verification_rows import SampledQuery

# A known negative lies outside every proposer's first so many.
DEPTH = 25
_QUERIES_IN_TASK = 2000
_QUERY = pa.schema(dict.fromkeys(["key", "image_id", "caption_id", "caption"], pa.string()) | {"vector": pa.binary()})
_RANKING = pa.schema({"query": pa.string(), "ranking": pa.list_(pa.string())})


@dataclass(frozen=True)
class Proposer:
    name: str
    root: Path
    ranking: RankingOptions


@dataclass(frozen=True)
class ProposeTask:
    proposer: Proposer
    kind: Modality
    depth: int
    queries: Path

    @property
    def rankings(self) -> Path:
        return self.queries.with_suffix(".ranked")


def sample_queries(dataset: Snapshot, kind: Modality, count: int, seed: int) -> list[SampledQuery]:
    """Each with the dataset's own positives for it."""
    own, other = ID_COLUMN[kind], ID_COLUMN[OTHER[kind]]
    with open_views(dataset) as connection:
        rows = connection.execute(f"""
            WITH sampled AS (
                SELECT {own}, md5('{seed} ' || {own}) AS turn FROM pairs WHERE {HAS_VECTOR[kind]}
                GROUP BY {own} ORDER BY turn LIMIT {count}
            )
            SELECT {own}, list(DISTINCT {other} ORDER BY {other}) FILTER (similarity IS NOT NULL)
            FROM sampled JOIN pairs USING ({own}) GROUP BY {own}, turn ORDER BY turn
        """).fetchall()
    return [{"kind": kind, "query": query, "positives": positives or [], "rankings": []} for query, positives in rows]


def require_same_pairs(datasets: list[Snapshot]) -> None:
    sums = []
    for dataset in datasets:
        with open_views(dataset.require_pairs()) as connection:
            sums.append(
                connection.execute("SELECT count(similarity), sum(hash(image_id, caption_id)) FROM pairs").fetchall()[0]
            )
        if not sums[-1][0]:
            raise PairsiftError(f"{dataset.root} has no captions, so there are no pairs to verify.")
        if sums[-1] != sums[0]:
            raise PairsiftError(f"{dataset.root} and {datasets[0].root} hold different pairs. Use `pairsift embed`.")


def plan_proposals(proposer: Proposer, kind: Modality, ids: list[str], depth: int, folder: Path) -> list[ProposeTask]:
    table, vectors = all_items(Snapshot(proposer.root), kind, ids)
    rows = [row | {"vector": vector.tobytes()} for row, vector in zip(table.to_pylist(), vectors, strict=True)]
    tasks = []
    for start in range(0, len(rows), _QUERIES_IN_TASK):
        tasks.append(ProposeTask(proposer, kind, depth, folder / f"{kind}-{start}.parquet"))
        write_rows(rows[start : start + _QUERIES_IN_TASK], _QUERY, tasks[-1].queries)
    return tasks


def propose(ranker: Ranker, task: ProposeTask) -> None:
    rows, among = read_rows(task.queries), OTHER[task.kind]
    vectors = np.stack([np.frombuffer(row["vector"], np.float16) for row in rows])
    items = [item_of(row, task.kind, vector, ranker.pairs) for row, vector in zip(rows, vectors, strict=True)]
    found = ranker.search(widened(vectors), items, task.kind, among, task.depth)
    rankings = [
        {"query": item.name, "ranking": [hit[ID_COLUMN[among]] for hit in hits]}
        for item, hits in zip(items, found, strict=True)
    ]
    write_rows(rankings, _RANKING, task.rankings)
