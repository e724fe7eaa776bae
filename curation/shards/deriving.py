"""The work of `select` and `embed` on one shard."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from pairsift.curation.io.files import local_copy
from pairsift.curation.io.parquet import read_table
from pairsift.curation.io.tables import with_columns
from pairsift.curation.store.folder import OutputFolder, shard_name
from pairsift.curation.store.shard_tables import ShardTables
from pairsift.curation.store.snapshot import vector_column
from pairsift.curation.store.stored_images import IMAGE_COLUMNS, StoredImage
from pairsift.curation.store.stored_shard import StoredShard
from pairsift.schemas.errors import PairsiftError

if TYPE_CHECKING:
    from pairsift.curation.shards.embedding import Embedder


@dataclass(frozen=True)
class DeriveTask:
    parent: StoredShard
    parent_generation: int
    folder: OutputFolder
    generation: int
    threshold: float | None
    image_extension: str

    @property
    def shard(self) -> int:
        return self.parent.shard

    def require_unchanged(self) -> None:
        if self.parent.folder.commit_of(self.shard, self.parent_generation + 1):
            raise PairsiftError(f"{self.parent.folder.root} changed during this run. Run it again, into a new folder.")


def verdicts_path(folder: OutputFolder, shard: int) -> Path:
    return folder.staging / "verdicts" / f"{shard_name(shard)}.parquet"


def select_shard(task: DeriveTask) -> None:
    if task.folder.is_committed(task.shard, task.generation):
        return
    tables, parent = ShardTables.read(task.parent), task.parent.folder.commit_of(task.shard, task.parent_generation)
    task.require_unchanged()
    if len(tables.pairs):
        tables.reject(read_table(verdicts_path(task.folder, task.shard)))
    tables.commit(task.folder, task.generation, task.threshold, bool(parent and parent.exact), "select")


def embed_shard(task: DeriveTask, embedder: Embedder) -> None:
    if task.folder.is_committed(task.shard, task.generation):
        return
    tables = ShardTables.read(task.parent)
    with local_copy(task.parent.images) as tar:
        tables.images = tar
        _embed(task, tables, tar, embedder)


def _embed(task: DeriveTask, tables: ShardTables, tar: Path, embedder: Embedder) -> None:
    if len(pairs := tables.pairs):
        rows = pairs.select(["image_id", *IMAGE_COLUMNS]).to_pylist()
        pictures = {
            (row["image_id"], row["image_crc32"]): StoredImage(tar, *(row[name] for name in IMAGE_COLUMNS)).read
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
    tables.relabelled_as = task.image_extension
    task.require_unchanged()
    tables.commit(task.folder, task.generation, None, embedder.encoder.is_exact, "embed")
