"""A dataset's shards: pairs/N.parquet, rejects/N.parquet and images/N.tar."""

import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from pairsift.curation.io.files import local_copy
from pairsift.curation.io.parquet import read_table, write_parquet
from pairsift.curation.io.tables import with_columns
from pairsift.curation.store.folder import shard_name
from pairsift.curation.store.layout import RowResult
from pairsift.curation.store.samples import SampleTar
from pairsift.curation.store.stored_images import whole_images
from pairsift.schemas.tables import EMBEDDINGS, IMAGE_FACTS, PAIR_RESULTS, REJECT_RESULTS, ROW, STORED_SIZE

_IDENTITY = ["uid", "image_id", "caption_id", "url", "caption", "key"]
IN_SAMPLE_JSON = (
    *_IDENTITY,
    "similarity",
    *STORED_SIZE.names,
    *(name for name in IMAGE_FACTS.names if name != "flat"),
)


class ShardFiles(NamedTuple):
    """In the order in which they are published."""

    images: str
    pairs: str
    rejects: str


def shard_files(shard: int) -> ShardFiles:
    name = shard_name(shard)
    return ShardFiles(f"images/{name}.tar", f"pairs/{name}.parquet", f"rejects/{name}.parquet")


def sample_metadata(pair: Mapping[str, object]) -> dict[str, object]:
    return {name: pair.get(name) for name in IN_SAMPLE_JSON} | {"status": "success"}


def shard_schemas(source_columns: Iterable[pa.Field]) -> tuple[pa.Schema, pa.Schema]:
    """Of the pairs, and of the rejects."""
    own = list(source_columns)
    return pa.schema([*ROW, *PAIR_RESULTS, *own]), pa.schema([*ROW, *REJECT_RESULTS, *own])


def write_tables(attempt: Path, shard: int, pairs: pa.Table, rejects: pa.Table) -> list[str]:
    """Complete an attempt whose tar is written. Returns the names of its files."""
    names = shard_files(shard)
    for table, path in ((pairs, attempt / names.pairs), (rejects, attempt / names.rejects)):
        path.parent.mkdir(exist_ok=True)
        # Vectors hardly compress, and nobody filters on their range.
        plain = [name for name in table.column_names if name not in EMBEDDINGS]
        write_parquet(
            table,
            path,
            compression=dict.fromkeys(plain, "zstd"),
            write_statistics=plain,
            use_dictionary=["input_file", "image_tar", "scored_on", "reason"],
        )
    return list(names)


@dataclass(frozen=True)
class DatasetLayout:
    image_extension: str

    def writer(self, attempt: Path, shard: int, rows: pa.Table) -> DatasetShardWriter:
        return DatasetShardWriter(attempt, shard, rows, self.image_extension)

    def tables(self, root: Path, shard: int) -> list[Path]:
        return [root / name for name in shard_files(shard)[1:]]

    def results(
        self, root: Path, shard: int, damaged: Collection[str]
    ) -> Iterator[tuple[str, RowResult, bytes | None]]:
        names = shard_files(shard)
        if names.pairs not in damaged:
            pairs = read_table(root / names.pairs, ["key", *PAIR_RESULTS.names])
            with suppress(FileNotFoundError), local_copy(root / names.images) as tar:
                results = pairs.drop_columns(list(EMBEDDINGS)).to_pylist()
                for position, (result, image) in enumerate(zip(results, whole_images(tar, pairs), strict=True)):
                    for name in EMBEDDINGS:
                        vector = pairs[name][position].values
                        result[name] = None if vector is None else vector.to_numpy()
                    if image is not None:
                        yield result.pop("key"), result, image
        if names.rejects not in damaged:
            rejects = read_table(root / names.rejects, ["key", *REJECT_RESULTS.names])
            yield from ((result.pop("key"), result, None) for result in rejects.to_pylist())


class DatasetShardWriter:
    def __init__(self, attempt: Path, shard: int, rows: pa.Table, image_extension: str) -> None:
        self._attempt, self._rows, self._extension = attempt, rows, image_extension
        self._shard, self._names = shard, shard_files(shard)
        self._identities = rows.select(_IDENTITY).to_pylist()
        self._kept: dict[int, RowResult] = {}
        self._rejected: dict[int, RowResult] = {}
        self._tar = SampleTar(attempt / self._names.images)

    def add(self, index: int, result: RowResult, image: bytes | None) -> None:
        if image is None:
            self._rejected[index] = result
            return
        self._kept[index] = result | {
            "image_tar": self._names.images,
            "image_offset": self._tar.add(sample_metadata(self._identities[index] | result), image, self._extension),
            "image_length": len(image),
            "image_crc32": zlib.crc32(image),
        }

    def finish(self) -> list[str]:
        self.close()
        pairs, rejects = shard_schemas(list(self._rows.schema)[len(ROW) :])
        tables = self._table(self._kept, pairs), self._table(self._rejected, rejects)
        return write_tables(self._attempt, self._shard, *tables)

    def close(self) -> None:
        self._tar.close()

    def _table(self, results: dict[int, RowResult], schema: pa.Schema) -> pa.Table:
        order = sorted(results)
        rows, columns = self._rows.take(pa.array(order, pa.int64())), {}
        for field in (field for field in schema if field.name not in rows.column_names):
            values: list[Any] = [results[index].get(field.name) for index in order]
            if field.name in EMBEDDINGS:
                values = [None if vector is None else vector.astype(np.float16, copy=False) for vector in values]
            columns[field.name] = pa.array(values, field.type)
        return with_columns(rows, **columns).select(schema.names)
