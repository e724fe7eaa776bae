"""The work of `select` and `embed` on one shard."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pairsift.curation.files import read_range, readable
from pairsift.curation.store.dataset import vector_column
from pairsift.curation.store.folder import OutputFolder, shard_name
from pairsift.curation.store.shard_tables import ShardTables, with_columns
from pairsift.schemas.errors import PairsiftError

if TYPE_CHECKING:
    from pairsift.curation.shards.embedding import Embedder


@dataclass(frozen=True)
class DeriveTask:
    parent: OutputFolder
    shard: int
    parent_generation: int
    folder: OutputFolder
    generation: int
    threshold: float | None
    image_extension: str

    def read(self) -> ShardTables:
        return ShardTables.read(self.parent.root, self.shard)

    def require_unchanged(self) -> None:
        if self.parent.commit_of(self.shard, self.parent_generation + 1):
            raise PairsiftError(f"{self.parent.root} changed during this run. Run it again, into a new folder.")


def verdicts_path(folder: OutputFolder, shard: int) -> Path:
    return folder.staging / "verdicts" / f"{shard_name(shard)}.parquet"


def select_shard(task: DeriveTask) -> None:
    if task.folder.is_committed(task.shard, task.generation):
        return
    tables, parent = task.read(), task.parent.commit_of(task.shard, task.parent_generation)
    task.require_unchanged()
    if len(tables.pairs):
        tables.reject(pq.ParquetFile(readable(verdicts_path(task.folder, task.shard))).read())
    tables.commit(task.folder, task.generation, task.threshold, bool(parent and parent.exact), "select")


def embed_shard(task: DeriveTask, embedder: "Embedder") -> None:
    if task.folder.is_committed(task.shard, task.generation):
        return
    tables = task.read()
    pairs, tar = tables.pairs, tables.images
    if len(pairs) and tar:
        rows = pairs.select(["image_id", "image_crc32", "image_offset", "image_length", "caption"]).to_pylist()
        pictures = {
            (row["image_id"], row["image_crc32"]): partial(read_range, tar, row["image_offset"], row["image_length"])
            for row in rows
        }
        by_image = dict(zip(pictures, embedder.images(list(pictures.values()), picklable=True), strict=True))
        images = np.stack([by_image[row["image_id"], row["image_crc32"]] for row in rows])
        captioned, scores = pairs["caption"].is_valid().to_numpy(), np.zeros(len(rows), np.float32)
        captions = pairs["caption"].drop_null().to_pylist()
        texts = embedder.captions(captions) if captions else images[:0]
        scores[captioned] = np.einsum("ij,ij->i", images[captioned], texts)
        tables.pairs = with_columns(
            pairs,
            similarity=pa.array(scores, mask=~captioned),
            scored_on=pa.repeat("copy", len(rows)),
            image_embedding=vector_column(images),
            text_embedding=vector_column(texts, captioned),
        )
    # The rejects' scores were another model's.
    tables.rejects = with_columns(tables.rejects, similarity=pa.nulls(len(tables.rejects), pa.float32()))
    tables.rescored_as = task.image_extension
    task.require_unchanged()
    tables.commit(task.folder, task.generation, None, embedder.encoder.is_exact, "embed")
