"""A dataset's shards: pairs/N.parquet, rejects/N.parquet and images/N.tar."""

import zlib
from collections.abc import Collection, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from pairsift.curation.io.files import local_copy
from pairsift.curation.io.parquet import read_table, write_parquet
from pairsift.curation.store.folder import shard_name
from pairsift.curation.store.layout import RowResult
from pairsift.curation.store.samples import SampleTar
from pairsift.schemas.tables import EMBEDDINGS, IMAGE_FACTS, PAIR_RESULTS, REJECT_RESULTS, ROW, STORED_SIZE

_IDENTITY = ["uid", "image_id", "caption_id", "url", "caption", "key"]
_IN_SAMPLE_JSON = (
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


def sample_metadata(pair: RowResult) -> RowResult:
    return {name: pair.get(name) for name in _IN_SAMPLE_JSON} | {"status": "success"}


def write_table(table: pa.Table, path: Path) -> None:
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


@dataclass(frozen=True)
class DatasetLayout:
    image_extension: str

    def writer(self, attempt: Path, shard: int, rows: pa.Table) -> "DatasetShardWriter":
        return DatasetShardWriter(attempt, shard, rows, self.image_extension)

    def tables(self, root: Path, shard: int) -> list[Path]:
        return [root / name for name in shard_files(shard)[1:]]

    def results(
        self, root: Path, shard: int, damaged: Collection[str]
    ) -> Iterator[tuple[str, RowResult, bytes | None]]:
        names = shard_files(shard)
        if names.pairs not in damaged:
            pairs = read_table(root / names.pairs, ["key", *PAIR_RESULTS.names])
            with suppress(FileNotFoundError), ExitStack() as stack:
                tar = stack.enter_context(stack.enter_context(local_copy(root / names.images)).open("rb"))
                for position, result in enumerate(pairs.drop_columns(list(EMBEDDINGS)).to_pylist()):
                    for name in EMBEDDINGS:
                        vector = pairs[name][position].values
                        result[name] = None if vector is None else vector.to_numpy()
                    tar.seek(result["image_offset"])
                    if zlib.crc32(image := tar.read(result["image_length"])) == result["image_crc32"]:
                        yield result.pop("key"), result, image
        if names.rejects not in damaged:
            rejects = read_table(root / names.rejects, ["key", *REJECT_RESULTS.names])
            yield from ((result.pop("key"), result, None) for result in rejects.to_pylist())


class DatasetShardWriter:
    def __init__(self, attempt: Path, shard: int, rows: pa.Table, image_extension: str) -> None:
        self._attempt, self._rows, self._extension = attempt, rows, image_extension
        self._names = shard_files(shard)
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
        self._write(self._names.pairs, self._kept, PAIR_RESULTS)
        self._write(self._names.rejects, self._rejected, REJECT_RESULTS)
        return list(self._names)

    def close(self) -> None:
        self._tar.close()

    def _write(self, name: str, results: dict[int, RowResult], schema: pa.Schema) -> None:
        order = sorted(results)
        table = self._rows.take(pa.array(order, pa.int64()))
        for position, field in enumerate(schema, len(ROW)):
            values = [results[index].get(field.name) for index in order]
            if field.name in EMBEDDINGS:
                values = [None if vector is None else vector.astype(np.float16, copy=False) for vector in values]
            table = table.add_column(position, field, pa.array(values, field.type))
        write_table(table, self._attempt / name)
