"""A dataset's pairs in other tools' formats."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pairsift.curation.io.files import atomic_write, atomic_write_text, read_spans
from pairsift.curation.io.parquet import read_table
from pairsift.curation.io.tables import with_columns
from pairsift.curation.store.folder import OutputFolder
from pairsift.curation.store.samples import SampleTar, sample_span
from pairsift.curation.store.snapshot import ROW_BITS, Snapshot
from pairsift.curation.store.stored_shard import StoredShard
from pairsift.curation.store.views import open_views
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.tables import EMBEDDINGS


@dataclass(frozen=True)
class TarTask:
    folder: OutputFolder
    # A table of the samples, in their order.
    contents: Path
    target: Path


def plan_tars(dataset: Snapshot, output: Path, shard_size: int, seed: int) -> Iterator[TarTask]:
    """Shuffle all pairs, and cut them into shards whose sizes differ by at most one."""
    count = -(-dataset.pairs // shard_size)
    edges = [dataset.pairs * number // count for number in range(count + 1)]
    sizes, shards = {}, pa.table({"shard": list(dataset.shards)})
    shards = shards.append_column(
        "unpublished", pa.array([dataset.stored(n).unpublished for n in dataset.shards], pa.string())
    )
    with open_views(dataset) as connection:
        connection.execute(f"""CREATE TEMP TABLE shuffled AS
            SELECT row_id, key, image_offset,
                lead(image_offset) OVER (PARTITION BY row_id >> {ROW_BITS} ORDER BY image_offset) AS next_offset
            FROM numbered_pairs ORDER BY md5('{seed} ' || uid), row_id""")
        for number in range(count):
            task = TarTask(dataset.folder, output / ".staging" / f"{number}.parquet", output / f"{number:08d}.tar")
            sizes[task.target.name] = edges[number + 1] - edges[number]
            if not task.target.exists():
                query = "FROM shuffled WHERE rowid >= ? AND rowid < ? ORDER BY rowid"
                rows: pa.Table = connection.sql(query, params=edges[number : number + 2]).to_arrow_table()
                sources = shards.take(rows["row_id"].to_numpy() >> ROW_BITS)
                with atomic_write(task.contents) as temporary:
                    pq.write_table(with_columns(rows, shard=sources[0], unpublished=sources[1]), temporary)
                yield task
    atomic_write_text(output / "sizes.json", json.dumps(sizes, indent=2))  # open_clip reads this


def write_tar(task: TarTask) -> None:
    """Samples are gathered a source at a time, since there may be more sources than a process can hold open."""
    rows = read_table(task.contents).to_pylist()
    in_stored_order = sorted(rows, key=lambda row: (row["shard"], row["image_offset"]))
    with TemporaryFile() as gathered:  # it has no name, so a kill leaves nothing
        for source, group in groupby(
            in_stored_order, lambda row: StoredShard(task.folder, row["shard"], row["unpublished"])
        ):
            own = list(group)
            spans = [sample_span(row["image_offset"], row["next_offset"]) for row in own]
            for row, sample in zip(own, read_spans(source.images, spans), strict=True):
                row["start"], row["length"] = gathered.tell(), gathered.write(sample)
        with atomic_write(task.target) as temporary, SampleTar(temporary) as tar:
            for row in rows:
                gathered.seek(row["start"])
                tar.copy(gathered.read(row["length"]), row["key"])


def write_datacomp_subset(dataset: Snapshot, path: Path) -> None:
    with open_views(dataset) as connection:
        if odd := connection.execute("SELECT uid FROM pairs WHERE uid !~ '[0-9a-fA-F]{32}' LIMIT 1").fetchall():
            raise PairsiftError(f"A DataComp subset needs uids of 32 hex digits, and this dataset has {odd[0][0]!r}.")
        halves = connection.execute("""
            SELECT DISTINCT ('0x' || uid[:16])::UBIGINT AS high, ('0x' || uid[17:])::UBIGINT AS low
            FROM pairs ORDER BY high, low""").fetchnumpy()
    subset = np.empty(len(halves["high"]), "u8,u8")
    subset["f0"], subset["f1"] = halves["high"], halves["low"]
    _save(subset, path)


@dataclass(frozen=True)
class EmbeddingsTask:
    stored: StoredShard
    output: Path
    # Padded, because clip-retrieval pairs its files by sorting their names.
    number: str
    with_texts: bool


def write_embeddings(task: EmbeddingsTask) -> None:
    columns = ["key", "uid", "url", "caption", "similarity", *EMBEDDINGS]
    pairs = read_table(task.stored.pairs, columns)
    images, present = (pairs[name].combine_chunks().flatten().to_numpy() for name in EMBEDDINGS)
    images = images.reshape(len(pairs), -1)
    _save(images, task.output / "img_emb" / f"img_emb_{task.number}.npy")
    if task.with_texts:
        texts = np.zeros_like(images)
        texts[pairs["text_embedding"].is_valid().to_numpy()] = present.reshape(-1, images.shape[1])
        _save(texts, task.output / "text_emb" / f"text_emb_{task.number}.npy")
    metadata: pa.Table = pairs.drop_columns(list(EMBEDDINGS)).rename_columns({"key": "image_path"})
    with atomic_write(task.output / "metadata" / f"metadata_{task.number}.parquet") as temporary:
        pq.write_table(metadata, temporary)


def _save(array: np.ndarray, path: Path) -> None:
    with atomic_write(path) as temporary, temporary.open("wb") as file:
        np.save(file, array)
