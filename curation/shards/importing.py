"""`import`'s work on one shard: planned rows and their vectors become pairs with no stored image."""

import time
from collections import Counter
from contextlib import closing
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pairsift.curation.shards.planned import PlannedShard
from pairsift.curation.sources.embeddings import ArrayFile
from pairsift.curation.store.dataset_layout import DatasetLayout
from pairsift.curation.store.folder import OutputFolder, seal
from pairsift.curation.store.layout import Result
from pairsift.schemas.manifest import KEPT, Commit
from pairsift.schemas.reasons import Reason


@dataclass(frozen=True)
class ImportTask:
    folder: OutputFolder
    shard: int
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
    started = time.monotonic()
    planned = PlannedShard(task.folder, task.shard, task.source_schema)
    offsets = planned.rows["offset"].to_numpy()
    images = unit_vectors(task.images, offsets)
    texts = unit_vectors(task.texts, offsets) if task.texts else np.full_like(images, np.nan)
    usable, scores = np.isfinite(images).all(axis=1), np.einsum("ij,ij->i", images, texts)
    scored = np.isfinite(scores) & planned.rows["caption"].is_valid().to_numpy()
    results: dict[int, Result] = {outcome.position: outcome.result for outcome in planned.settled()}
    for position, url in enumerate(planned.rows["url"].to_pylist()):
        result: Result = {"scored_on": "imported", "image_embedding": images[position]}
        if not usable[position] or url is None:
            result = {"reason": Reason.MALFORMED_ROW, "detail": "no URL, or a vector that is zero or not finite"}
        elif scored[position]:
            result |= {"similarity": float(scores[position]), "text_embedding": texts[position]}
        results.setdefault(position, result)
    attempt = task.folder.new_attempt(task.shard)
    with closing(
        DatasetLayout("jpg").writer(attempt, task.shard, planned.stored(task.input_name, task.shard_size))
    ) as writer:
        for position, result in results.items():
            writer.add(position, result, None)
        files = seal(attempt, writer.finish())
    counts = Counter(result.get("reason", KEPT) for result in results.values())
    seconds = {"process": time.monotonic() - started}
    task.folder.commit(
        Commit(
            shard=task.shard,
            generation=0,
            attempt=attempt.name,
            files=files,
            counts=counts,
            threshold=None,
            exact=False,
            seconds=seconds,
        )
    )
