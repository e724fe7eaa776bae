"""Exports that hold no images: DataComp's subset files, and clip-retrieval's embeddings."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pairsift.curation.io.atomic import atomic_write
from pairsift.curation.store.snapshot import Snapshot
from pairsift.curation.subsets.exported_rows import ExportedRows, further_columns
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.tables import EMBEDDINGS


def write_datacomp_subset(rows: ExportedRows, path: Path) -> None:
    uids = "(SELECT uid FROM numbered_pairs SEMI JOIN chosen USING (row_id))"
    rows.connection.execute(f"CREATE TEMP TABLE uids AS FROM {uids}")
    if odd := rows.connection.execute("FROM uids WHERE uid !~ '[0-9a-fA-F]{32}' LIMIT 1").fetchall():
        raise PairsiftError(f"A DataComp subset needs uids of 32 hex digits, and this dataset has {odd[0][0]!r}.")
    halves = rows.connection.execute("""
        SELECT DISTINCT ('0x' || uid[:16])::UBIGINT AS high, ('0x' || uid[17:])::UBIGINT AS low
        FROM uids ORDER BY high, low""").fetchnumpy()
    subset = np.empty(len(halves["high"]), "u8,u8")
    subset["f0"], subset["f1"] = halves["high"], halves["low"]
    _save(subset, path)


@dataclass(frozen=True)
class EmbeddingsTask:
    shard: int
    # Packed: for each of the shard's pairs, whether it is exported.
    chosen: bytes
    output: Path
    # Padded, because clip-retrieval pairs its files by sorting their names.
    number: str
    with_texts: bool


class OpenDataset:
    """What a worker's tasks share."""

    def __init__(self, root: Path, _cores: int, _number: int) -> None:
        self.dataset = Snapshot(root)

    def close(self) -> None:
        del self.dataset


def write_embeddings(task: EmbeddingsTask, opened: OpenDataset) -> None:
    dataset, further = opened.dataset, further_columns(opened.dataset)
    pairs = dataset.read_any(task.shard, ["key", "uid", "url", "caption", "similarity", *further, *EMBEDDINGS])
    chosen = np.unpackbits(np.frombuffer(task.chosen, np.uint8), count=len(pairs)).astype(bool)
    pairs = pairs if chosen.all() else pairs.filter(chosen)
    images = dataset.vectors(pairs["image_embedding"])
    _save(images, task.output / "img_emb" / f"img_emb_{task.number}.npy")
    if task.with_texts:
        texts = np.zeros_like(images)
        texts[pairs["text_embedding"].is_valid().to_numpy()] = dataset.vectors(pairs["text_embedding"])
        _save(texts, task.output / "text_emb" / f"text_emb_{task.number}.npy")
    metadata: pa.Table = pairs.drop_columns(list(EMBEDDINGS)).rename_columns(further | {"key": "image_path"})
    with atomic_write(task.output / "metadata" / f"metadata_{task.number}.parquet") as temporary:
        pq.write_table(metadata, temporary)


def _save(array: np.ndarray, path: Path) -> None:
    with atomic_write(path) as temporary, temporary.open("wb") as file:
        np.save(file, array)
