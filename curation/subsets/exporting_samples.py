"""Exports that hold images: shuffled WebDataset tars, and Parquet files."""

import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from pairsift.curation.io.atomic import atomic_write
from pairsift.curation.io.files import read_spans
from pairsift.curation.io.parquet import read_table
from pairsift.curation.io.sql import quoted
from pairsift.curation.io.tables import with_columns
from pairsift.curation.store.dataset_layout import IN_SAMPLE_JSON
from pairsift.curation.store.folder import OutputFolder
from pairsift.curation.store.samples import SampleTar, sample_span
from pairsift.curation.store.snapshot import ROW_BITS
from pairsift.curation.store.stored_shard import StoredShard
from pairsift.curation.store.views import pairs_as_written
from pairsift.curation.subsets.exported_rows import ExportedRows
from pairsift.schemas.dataset_options import ExportOptions
from pairsift.schemas.errors import PairsiftError

# What Hugging Face's `datasets` needs in order to decode the column.
_IMAGE_FEATURE = {"huggingface": json.dumps({"info": {"features": {"image": {"_type": "Image"}}}})}
_IMAGES_IN_GROUP = 100
# Where a sample is, in the table of a file's contents.
_LOCATION = ("_row_id", "_shard", "_unpublished", "_offset", "_length", "_crc32", "_next")


@dataclass(frozen=True)
class SamplesTask:
    folder: OutputFolder
    # A table of the samples, in their order.
    contents: Path
    target: Path
    image_extension: str


def plan_samples(rows: ExportedRows, output: Path, options: ExportOptions) -> tuple[list[SamplesTask], dict[str, int]]:
    """Shuffle the pairs, and cut them into files whose sizes differ by at most one. Returns the sizes too."""
    dataset, connection, count = rows.dataset, rows.connection, -(-rows.count // options.shard_size)
    edges = [rows.count * number // count for number in range(count + 1)]
    unpublished = pa.array([dataset.stored(shard).unpublished for shard in dataset.shards], pa.string())
    shards = pa.table({"_shard": list(dataset.shards), "_unpublished": unpublished})
    # A tar's samples are copied as they are, unless there is something to add to them.
    is_plain = options.format == "webdataset" and not rows.columns and not rows.has_new_captions
    columns = ["key"] if is_plain else _columns_of_samples(rows)
    connection.execute(f"""CREATE TEMP TABLE shuffled AS
        SELECT {", ".join(columns)}, pairs.row_id AS _row_id, image_offset AS _offset, image_length AS _length,
            image_crc32 AS _crc32, _next
        FROM (
            SELECT *, lead(image_offset) OVER (PARTITION BY row_id >> {ROW_BITS} ORDER BY image_offset) AS _next
            FROM {pairs_as_written(connection, dataset)}
        ) AS pairs JOIN chosen USING (row_id) ORDER BY md5('{options.seed} ' || uid), row_id""")
    tasks, sizes = [], {}
    for number in range(count):
        name = f"{number:08d}.tar" if options.format == "webdataset" else f"train-{number:05d}-of-{count:05d}.parquet"
        sizes[name] = edges[number + 1] - edges[number]
        task = SamplesTask(
            dataset.folder, output / ".staging" / f"{number}.parquet", output / name, dataset.image_extension
        )
        if not task.target.exists():
            query = "FROM shuffled WHERE rowid >= ? AND rowid < ? ORDER BY rowid"
            table: pa.Table = connection.sql(query, params=edges[number : number + 2]).to_arrow_table()
            sources = shards.take(table["_row_id"].to_numpy() >> ROW_BITS)
            with atomic_write(task.contents) as temporary:
                pq.write_table(with_columns(table, _shard=sources[0], _unpublished=sources[1]), temporary)
            tasks.append(task)
    return tasks, sizes


def _columns_of_samples(rows: ExportedRows) -> list[str]:
    columns = {name: f"pairs.{name}" for name in IN_SAMPLE_JSON}
    if rows.has_new_captions:  # the stored score and id are the original caption's
        columns |= {"caption": "coalesce(chosen.new_caption, caption)", "original_caption": "caption"}
        columns |= {
            "similarity": "if(chosen.new_caption IS NULL, similarity, NULL)",
            "original_similarity": "similarity",
        }
    columns |= {name: f"pairs.{quoted(column)}" for column, name in rows.columns.items() if name not in columns}
    return [f"{sql} AS {quoted(name)}" for name, sql in columns.items()]


def write_samples(task: SamplesTask) -> None:
    table = read_table(task.contents)
    own = [name for name in table.column_names if name in _LOCATION]
    metadata = table.drop_columns(own)
    with _gathered(task.folder, table.select(own).to_pylist()) as samples, atomic_write(task.target) as temporary:
        if task.target.suffix == ".parquet":
            _write_parquet(metadata, samples, task.image_extension, temporary)
            return
        with SampleTar(temporary) as tar:
            for row, (sample, image) in zip(metadata.to_pylist(), samples, strict=True):
                if len(row) == 1:
                    tar.copy(sample, row["key"])
                else:
                    tar.add(row | {"status": "success"}, image, task.image_extension)


@contextmanager
def _gathered(folder: OutputFolder, rows: list[dict[str, Any]]) -> Iterator[Iterator[tuple[bytes, bytes]]]:
    """Each row's sample and its image. They are read a source at a time, as there may be too many to hold open."""

    def sample_of(row: dict[str, Any]) -> tuple[bytes, bytes]:
        file.seek(row["start"])
        sample, start = file.read(row["size"]), row["_offset"] - sample_span(row["_offset"], None)[0]
        if zlib.crc32(image := sample[start : start + row["_length"]]) != row["_crc32"]:
            raise PairsiftError(f"An image in {folder.root} is damaged, or has just been moved. Run `pairsift check`.")
        return sample, image

    in_stored_order = sorted(rows, key=lambda row: (row["_shard"], row["_offset"]))
    with TemporaryFile() as file:  # it has no name, so a kill leaves nothing
        for source, group in groupby(
            in_stored_order, lambda row: StoredShard(folder, row["_shard"], row["_unpublished"])
        ):
            own = list(group)
            spans = [sample_span(row["_offset"], row["_next"]) for row in own]
            for row, sample in zip(own, read_spans(source.images, spans), strict=True):
                row["start"], row["size"] = file.tell(), file.write(sample)
        yield map(sample_of, rows)


def _write_parquet(metadata: pa.Table, samples: Iterator[tuple[bytes, bytes]], extension: str, path: Path) -> None:
    image = pa.field("image", pa.struct({"bytes": pa.binary(), "path": pa.string()}))
    schema = metadata.schema.insert(0, image).with_metadata(_IMAGE_FEATURE)
    with pq.ParquetWriter(path, schema, use_dictionary=False, write_statistics=metadata.column_names) as writer:
        for start in range(0, len(metadata), _IMAGES_IN_GROUP):
            rows = metadata[start : start + _IMAGES_IN_GROUP]
            cells = [{"bytes": next(samples)[1], "path": f"{key}.{extension}"} for key in rows["key"].to_pylist()]
            writer.write_table(rows.add_column(0, image, pa.array(cells, image.type)))
