"""img2dataset's layouts, written by its own writers: N.parquet, N_stats.json, and N.tar or N/."""

import json
import time
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from pairsift.curation.files import read_range
from pairsift.curation.partial_import import img2dataset_writers
from pairsift.curation.sources.columns import as_text, source_name
from pairsift.curation.sources.lists import read_parquet
from pairsift.curation.sources.packed import tar_samples
from pairsift.curation.store.folder import shard_name
from pairsift.curation.store.layout import Result
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.reasons import Reason
from pairsift.schemas.tables import DOWNLOAD_RESULTS

_WRITERS = {"webdataset": "WebDatasetSampleWriter", "files": "FilesSampleWriter", "parquet": "ParquetSampleWriter"}
_FAILED_TO_RESIZE = {
    Reason.NOT_AN_IMAGE,
    Reason.TOO_MANY_PIXELS,
    Reason.EXTREME_ASPECT,
    Reason.SMALL_SIDE,
    Reason.ASPECT_RATIO,
}


@dataclass(frozen=True)
class DownloadLayout:
    output_format: str
    image_extension: str
    additional_columns: tuple[str, ...]

    def check_columns(self, available: list[str]) -> None:
        for name in self.additional_columns:
            if name in DOWNLOAD_RESULTS.names or name == "key":
                raise PairsiftError(
                    f"The output has its own {name}. The list's is saved as {source_name(name)} anyway."
                )
            if name.lower() not in available and source_name(name) not in available:
                raise PairsiftError(f"--save-additional-columns: the list has no other column {name!r}.")

    def writer(self, attempt: Path, shard: int, rows: pa.Table) -> "DownloadShardWriter":
        for name in self.additional_columns:
            if name not in rows.column_names and source_name(name) in rows.column_names:
                rows = rows.rename_columns({source_name(name): name})
        return DownloadShardWriter(self, attempt, shard, rows)

    def tables(self, root: Path, shard: int) -> list[Path]:
        return [root / f"{shard_name(shard)}.parquet"]

    def results(self, root: Path, shard: int, damaged: Collection[str]) -> Iterator[tuple[str, Result, bytes | None]]:
        if damaged:
            return
        base, extension = root / shard_name(shard), self.image_extension
        samples = tar_samples(base.with_suffix(".tar")) if self.output_format == "webdataset" else {}
        columns = ["key", *DOWNLOAD_RESULTS.names, *([extension] if self.output_format == "parquet" else [])]
        for table in read_parquet(base.with_suffix(".parquet"), columns, rows=100):
            for result in table.to_pylist():
                key, image = result.pop("key"), result.pop(extension, None)
                if key in samples:
                    member = samples[key][extension]
                    image = read_range(base.with_suffix(".tar"), member.offset_data, member.size)
                elif self.output_format == "files" and not result["reason"]:
                    image = (base / f"{key}.{extension}").read_bytes()
                yield key, result, image


class DownloadShardWriter:
    def __init__(self, layout: DownloadLayout, attempt: Path, shard: int, rows: pa.Table) -> None:
        self._attempt, self._name, self._started = attempt, shard_name(shard), time.time()
        has_captions = rows["caption"].null_count < len(rows)
        rows = pa.table(
            [column if _fits_json(column.type) else as_text(column) for column in rows.columns], names=rows.column_names
        )
        self._rows = rows.to_pylist()
        self._statuses: Counter[str] = Counter()
        self._messages: Counter[str] = Counter()
        writer = getattr(img2dataset_writers(), _WRITERS[layout.output_format])
        schema = pa.schema([*rows.schema, *DOWNLOAD_RESULTS])
        self._writer = writer(shard, str(attempt), has_captions, len(shard_name(0)), schema, layout.image_extension)
        self._open = True
        if layout.output_format == "webdataset":
            self._writer.tarwriter.mtime = int(self._started)  # a fraction costs each member a second header

    def add(self, index: int, result: Result, image: bytes | None) -> None:
        row, reason = self._rows[index], result.get("reason")
        status = (
            "success" if not reason else "failed_to_resize" if reason in _FAILED_TO_RESIZE else "failed_to_download"
        )
        metadata = row | {name: result.get(name) for name in DOWNLOAD_RESULTS.names}
        metadata |= {"status": status, "error_message": f"{reason}: {result['detail']}" if reason else None}
        self._writer.write(image, row["key"], row["caption"], metadata)
        self._statuses[status] += 1
        self._messages[reason or status] += 1

    def finish(self) -> list[str]:
        self.close()
        names = sorted(
            path.relative_to(self._attempt).as_posix() for path in self._attempt.rglob("*") if path.is_file()
        )
        now = time.time()
        statistics = {
            "count": len(self._rows),
            "successes": self._statuses["success"],
            "failed_to_download": self._statuses["failed_to_download"],
            "failed_to_resize": self._statuses["failed_to_resize"],
            "duration": now - self._started,
            "start_time": self._started,
            "end_time": now,
            "status_dict": self._messages,
        }
        # img2dataset takes this file to mean that the shard is done, so it is published last.
        marker = f"{self._name}_stats.json"
        (self._attempt / marker).write_text(json.dumps(statistics, indent=4))
        return [*names, marker]

    def close(self) -> None:
        if self._open:
            self._open = False
            self._writer.close()


def _fits_json(kind: pa.DataType) -> bool:
    if hasattr(kind, "value_type"):
        return _fits_json(kind.value_type)
    checks = (
        pa.types.is_integer,
        pa.types.is_floating,
        pa.types.is_boolean,
        pa.types.is_string,
        pa.types.is_large_string,
    )
    return any(check(kind) for check in checks)
