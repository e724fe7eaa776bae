"""Each proposer's ranking for the queries."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pairsift.curation.evaluation.labels import OWN_QUERY
from pairsift.curation.index.exact import Floats, widened
from pairsift.curation.index.items import all_items
from pairsift.curation.io.parquet import read_table
from pairsift.curation.ranking.ranker import Ranker, item_of
from pairsift.curation.ranking.texts import embed_texts
from pairsift.curation.store.snapshot import Snapshot
from pairsift.curation.store.views import open_views
from pairsift.curation.verification.batch import read_rows, write_rows
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.gallery_options import RankingOptions
from pairsift.schemas.index import ID_COLUMN, OTHER, Modality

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
    # The uids of the only pairs to search.
    slice: Path | None

    @property
    def rankings(self) -> Path:
        return self.queries.with_suffix(".ranked")


def require_same_pairs(datasets: list[Snapshot]) -> None:
    sums = []
    for dataset in datasets:
        with open_views(dataset.require_pairs()) as connection:
            sums.append(connection.execute("SELECT count(*), sum(hash(image_id, caption_id)) FROM pairs").fetchall()[0])
        if sums[-1] != sums[0]:
            raise PairsiftError(f"{dataset.root} and {datasets[0].root} hold different pairs. Use `pairsift embed`.")


def embedded_queries(proposer: Proposer, kind: Modality, ids: list[str]) -> list[dict[str, Any]]:
    """Rows of _QUERY. The dataset has the vectors of all but the user's own queries."""
    dataset, rows = Snapshot(proposer.root), []
    if stored := [name for name in ids if not name.startswith(OWN_QUERY)]:
        table, vectors = all_items(dataset, kind, stored)
        rows += [row | {"vector": vector.tobytes()} for row, vector in zip(table.to_pylist(), vectors, strict=True)]
    if texts := [name.removeprefix(OWN_QUERY) for name in ids if name.startswith(OWN_QUERY)]:
        halves = embed_texts(dataset.model, proposer.ranking, texts).astype(np.float16)
        rows += [
            {"caption_id": OWN_QUERY + text, "caption": text, "vector": vector.tobytes()}
            for text, vector in zip(texts, halves, strict=True)
        ]
    return rows


def vectors_by_id(rows: list[dict[str, Any]], kind: Modality) -> dict[str, Floats]:
    return {row[ID_COLUMN[kind]]: np.frombuffer(row["vector"], np.float16).astype(np.float32) for row in rows}


def plan_proposals(rows: list[dict[str, Any]], like: ProposeTask) -> list[ProposeTask]:
    """`like.queries` is the folder for the tasks' files."""
    tasks = []
    for start in range(0, len(rows), _QUERIES_IN_TASK):
        tasks.append(replace(like, queries=like.queries / f"{like.kind}-{start}.parquet"))
        write_rows(rows[start : start + _QUERIES_IN_TASK], _QUERY, tasks[-1].queries)
    return tasks


def propose(ranker: Ranker, task: ProposeTask) -> None:
    rows, among = read_rows(task.queries), OTHER[task.kind]
    vectors = np.stack([np.frombuffer(row["vector"], np.float16) for row in rows])
    items = [item_of(row, task.kind, vector, ranker.pairs) for row, vector in zip(rows, vectors, strict=True)]
    mask = None
    if task.slice:
        mask = np.asarray(pc.is_in(ranker.columns.column("uid"), read_table(task.slice)["uid"].combine_chunks()))
    if not all(found := ranker.search(widened(vectors), items, task.kind, among, task.depth, mask=mask)):
        raise PairsiftError(f"{task.proposer.root} has none of the pairs that --where chose. Use `pairsift embed`.")
    rankings = [
        {"query": item.name, "ranking": [hit[ID_COLUMN[among]] for hit in hits]}
        for item, hits in zip(items, found, strict=True)
    ]
    write_rows(rankings, _RANKING, task.rankings)
