"""A dataset's shards: pairs/N.parquet, rejects/N.parquet and images/N.tar."""

import io
import json
import tarfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pairsift.curation.sources.payloads import read_range
from pairsift.curation.store.folder import shard_name
from pairsift.curation.store.layout import Result
from pairsift.schemas.tables import IMAGE_FACTS, PAIR_RESULTS, REJECT_RESULTS, ROW, STORED_SIZE

_EMBEDDINGS = ("image_embedding", "text_embedding")
_IN_SAMPLE_JSON = ("similarity", *STORED_SIZE.names, *(name for name in IMAGE_FACTS.names if name != "flat"))


@dataclass(frozen=True)
class DatasetLayout:
    image_extension: str

    def writer(self, attempt: Path, shard: int, rows: pa.Table) -> "DatasetShardWriter":
        return DatasetShardWriter(attempt, shard, rows, self.image_extension)

    def tables(self, root: Path, shard: int) -> list[Path]:
        return [root / name for name in _file_names(shard)[1:]]

    def results(self, root: Path, shard: int) -> Iterator[tuple[str, Result, bytes | None]]:
        images, pairs_path, rejects_path = (root / name for name in _file_names(shard))
        pairs = pq.ParquetFile(pairs_path).read(["key", *PAIR_RESULTS.names])
        for position, result in enumerate(pairs.drop_columns(list(_EMBEDDINGS)).to_pylist()):
            for name in _EMBEDDINGS:
                vector = pairs[name][position].values
                result[name] = None if vector is None else vector.to_numpy()
            yield (result.pop("key"), result, read_range(images, result["image_offset"], result["image_length"]))
        for result in pq.ParquetFile(rejects_path).read(["key", *REJECT_RESULTS.names]).to_pylist():
            yield result.pop("key"), result, None


def _file_names(shard: int) -> list[str]:
    name = shard_name(shard)
    return [f"images/{name}.tar", f"pairs/{name}.parquet", f"rejects/{name}.parquet"]


class DatasetShardWriter:
    def __init__(self, attempt: Path, shard: int, rows: pa.Table, image_extension: str) -> None:
        self._attempt, self._rows, self._extension = attempt, rows, image_extension
        self._names = _file_names(shard)
        self._identities = rows.select(["uid", "image_id", "caption_id", "url", "caption", "key"]).to_pylist()
        self._kept: dict[int, Result] = {}
        self._rejected: dict[int, Result] = {}
        for name in self._names:
            (attempt / name).parent.mkdir()
        self._tar = tarfile.open(attempt / self._names[0], "w", format=tarfile.USTAR_FORMAT)  # noqa: SIM115

    def add(self, index: int, result: Result, image: bytes | None) -> None:
        if image is None:  # a reject, or an imported embedding
            (self._rejected if result.get("reason") else self._kept)[index] = result
            return
        row = self._identities[index]
        place = {
            "image_tar": self._names[0],
            "image_offset": self._tar.offset + tarfile.BLOCKSIZE,
            "image_length": len(image),
        }
        self._kept[index] = result | place
        metadata = row | {name: result.get(name) for name in _IN_SAMPLE_JSON} | {"status": "success"}
        members = {
            self._extension: image,
            "json": json.dumps(metadata).encode(),
            "txt": (row["caption"] or "").encode(),
        }
        for extension, content in members.items():
            member = tarfile.TarInfo(f"{row['key']}.{extension}")
            member.size = len(content)
            self._tar.addfile(member, io.BytesIO(content))

    def finish(self) -> list[str]:
        self.close()
        self._write(self._names[1], self._kept, PAIR_RESULTS)
        self._write(self._names[2], self._rejected, REJECT_RESULTS)
        return self._names

    def close(self) -> None:
        self._tar.close()

    def _write(self, name: str, results: dict[int, Result], schema: pa.Schema) -> None:
        order = sorted(results)
        table = self._rows.take(pa.array(order, pa.int64()))
        for position, field in enumerate(schema, len(ROW)):
            values = [results[index].get(field.name) for index in order]
            if field.name in _EMBEDDINGS:
                values = [None if vector is None else vector.astype(np.float16, copy=False) for vector in values]
            table = table.add_column(position, field, pa.array(values, field.type))
        pq.write_table(
            table,
            self._attempt / name,
            compression="zstd",
            use_dictionary=["input_file", "image_tar", "scored_on", "reason"],
        )
