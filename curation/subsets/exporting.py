"""A dataset's pairs in other tools' formats."""

import json
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pairsift.curation.files import drafting, readable, write_whole
from pairsift.curation.store.dataset import Dataset
from pairsift.curation.store.dataset_layout import shard_files
from pairsift.curation.store.samples import SampleTar
from pairsift.curation.store.views import ROW_BITS, open_views
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.tables import EMBEDDINGS


@dataclass(frozen=True)
class TarTask:
    root: Path
    # A table of the samples, in their order.
    contents: Path
    target: Path


def plan_tars(dataset: Dataset, output: Path, shard_size: int, seed: int) -> Iterator[TarTask]:
    """Shuffle all pairs, and cut them into shards whose sizes differ by at most one."""
    count = -(-dataset.pairs // shard_size)
    edges = [dataset.pairs * number // count for number in range(count + 1)]
    sizes, shards = {}, np.array(list(dataset.shards))
    with open_views(dataset) as connection:
        connection.execute(f"""CREATE TEMP TABLE shuffled AS
            SELECT place, key, image_offset FROM placed_pairs ORDER BY md5('{seed} ' || uid), place""")
        for number in range(count):
            task = TarTask(dataset.root, output / ".staging" / f"{number}.parquet", output / f"{number:08d}.tar")
            sizes[task.target.name] = edges[number + 1] - edges[number]
            if not task.target.exists():
                query = "FROM shuffled WHERE rowid >= ? AND rowid < ? ORDER BY rowid"
                rows: pa.Table = connection.sql(query, params=edges[number : number + 2]).to_arrow_table()
                with drafting(task.contents) as draft:
                    pq.write_table(rows.append_column("shard", [shards[rows["place"].to_numpy() >> ROW_BITS]]), draft)
                yield task
    write_whole(output / "sizes.json", json.dumps(sizes, indent=2))  # open_clip reads this


def write_tar(task: TarTask) -> None:
    """Samples are gathered a source at a time, since there may be more sources than a process can hold open."""
    rows = pq.ParquetFile(readable(task.contents)).read().to_pylist()
    with TemporaryDirectory(prefix="pairsift-") as scratch, ExitStack() as stack:
        with SampleTar(gathered := Path(scratch, "gathered.tar")) as tar:
            in_place = sorted(rows, key=lambda row: (row["shard"], row["image_offset"]))
            for shard, group in groupby(in_place, lambda row: row["shard"]):
                with (task.root / shard_files(shard).images).open("rb") as source:
                    for row in group:
                        row["image_offset"] = tar.copy(source, row["key"], row["image_offset"])
        source = stack.enter_context(gathered.open("rb"))
        with drafting(task.target) as draft, SampleTar(draft) as tar:
            for row in rows:
                tar.copy(source, row["key"], row["image_offset"])


def write_datacomp_subset(dataset: Dataset, path: Path) -> None:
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
    root: Path
    shard: int
    output: Path
    # Padded, because clip-retrieval pairs its files by sorting their names.
    number: str
    with_texts: bool


def write_embeddings(task: EmbeddingsTask) -> None:
    columns = ["key", "uid", "url", "caption", "similarity", *EMBEDDINGS]
    pairs = pq.ParquetFile(readable(task.root / shard_files(task.shard).pairs)).read(columns)
    images, present = (pairs[name].combine_chunks().flatten().to_numpy() for name in EMBEDDINGS)
    images = images.reshape(len(pairs), -1)
    _save(images, task.output / "img_emb" / f"img_emb_{task.number}.npy")
    if task.with_texts:
        texts = np.zeros_like(images)
        texts[pairs["text_embedding"].is_valid().to_numpy()] = present.reshape(-1, images.shape[1])
        _save(texts, task.output / "text_emb" / f"text_emb_{task.number}.npy")
    metadata: pa.Table = pairs.drop_columns(list(EMBEDDINGS)).rename_columns({"key": "image_path"})
    with drafting(task.output / "metadata" / f"metadata_{task.number}.parquet") as draft:
        pq.write_table(metadata, draft)


def _save(array: np.ndarray, path: Path) -> None:
    with drafting(path) as draft, draft.open("wb") as file:
        np.save(file, array)
