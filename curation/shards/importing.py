"""`import`'s work on one shard: planned rows and their vectors become pairs with no stored image."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pairsift.curation.io.tables import conform, with_columns
from pairsift.curation.shards.planned import PlannedShard
from pairsift.curation.sources.embeddings import ArrayFile
from pairsift.curation.store.dataset_layout import shard_schemas
from pairsift.curation.store.folder import OutputFolder
from pairsift.curation.store.layout import RowResult
from pairsift.curation.store.shard_tables import ShardTables
from pairsift.curation.store.snapshot import vector_column
from pairsift.schemas.reasons import Reason
from pairsift.schemas.tables import VERDICT


@dataclass(frozen=True)
class ImportTask:
    folder: OutputFolder
    shard: int
    generation: int
    shard_size: int
    source_schema: pa.Schema
    input_name: str
    images: ArrayFile
    texts: ArrayFile | None


def unit_vectors(file: ArrayFile, rows: NDArray[np.int64]) -> NDArray[np.float32]:
    """A vector that is zero or not finite comes out as NaN."""
    vectors = file.load()[rows].astype(np.float32)
    with np.errstate(all="ignore"):
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors


def import_shard(task: ImportTask) -> None:
    if task.folder.is_committed(task.shard, task.generation):
        return
    planned = PlannedShard(task.folder, task.shard, task.source_schema)
    offsets = planned.rows["offset"].to_numpy()
    images = unit_vectors(task.images, offsets)
    texts = unit_vectors(task.texts, offsets) if task.texts else np.full_like(images, np.nan)
    scores = np.einsum("ij,ij->i", images, texts)
    scored = np.isfinite(scores) & planned.rows["caption"].is_valid().to_numpy()
    usable = np.isfinite(images).all(axis=1) & planned.rows["url"].is_valid().to_numpy()
    unusable: RowResult = {"reason": Reason.MALFORMED_ROW, "detail": "no URL, or a vector that is zero or not finite"}
    verdicts = [RowResult() if fine else unusable for fine in usable]
    for outcome in planned.settled():
        verdicts[outcome.position] = outcome.result
    pairs = with_columns(
        planned.stored(task.input_name, task.shard_size),
        similarity=pa.array(scores, mask=~scored),
        scored_on=pa.repeat("imported", len(images)),
        image_embedding=vector_column(images),
        text_embedding=vector_column(texts[scored], scored),
    )
    schemas = shard_schemas(task.source_schema)
    tables = ShardTables(task.shard, conform(pairs, schemas[0]), schemas[1].empty_table(), None)
    tables.reject(pa.Table.from_pylist(verdicts, VERDICT))
    tables.commit(task.folder, task.generation, threshold=None, exact=False, stage="import")
