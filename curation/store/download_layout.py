"""img2dataset's layouts: N.parquet, N_stats.json, and N.tar or N/."""

import json
import time
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from pairsift.curation.io.files import local_copy, read_range
from pairsift.curation.io.parquet import read_parquet, row_groups
from pairsift.curation.io.tables import as_text
from pairsift.curation.sources.columns import source_name
from pairsift.curation.sources.containers import Tar
from pairsift.curation.sources.packed import images_by_key
from pairsift.curation.store.folder import shard_name
from pairsift.curation.store.layout import RowResult
from pairsift.curation.store.samples import SampleTar, sample_files
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.reasons import Reason
from pairsift.schemas.tables import DOWNLOAD_RESULTS

# Rows in a Parquet row group, without and with images in them.
_GROUP_ROWS, _GROUP_IMAGES = 2500, 100
_RESULT_NAMES = DOWNLOAD_RESULTS.names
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

    def writer(self, attempt: Path, shard: int, rows: pa.Table) -> DownloadShardWriter:
        for name in self.additional_columns:
            if name not in rows.column_names and source_name(name) in rows.column_names:
                rows = rows.rename_columns({source_name(name): name})
        return DownloadShardWriter(self, attempt, shard, rows)

    def tables(self, root: Path, shard: int) -> list[Path]:
        return [root / f"{shard_name(shard)}.parquet"]

    def results(
        self, root: Path, shard: int, damaged: Collection[str]
    ) -> Iterator[tuple[str, RowResult, bytes | None]]:
        base, extension = root / shard_name(shard), self.image_extension
        table, tar = base.with_suffix(".parquet"), base.with_suffix(".tar")
        if table.name in damaged:
            return
        with ExitStack() as stack:
            samples = {}
            if self.output_format == "webdataset" and tar.exists():
                with (tar := stack.enter_context(local_copy(tar))).open("rb") as file:
                    samples = images_by_key(Tar(file, may_be_cut=True).files)
            columns = ["key", *DOWNLOAD_RESULTS.names, *([extension] if self.output_format == "parquet" else [])]
            for rows in read_parquet(table, columns, rows=100):
                for result in rows.to_pylist():
                    key, image = result.pop("key"), result.pop(extension, None)
                    if member := samples.get(key):
                        image = read_range(tar, member.offset or 0, member.size)
                        image = image if len(image) == member.size else None
                    elif self.output_format == "files" and not result["reason"]:
                        with suppress(FileNotFoundError):
                            image = (base / f"{key}.{extension}").read_bytes()
                    if image or result["reason"]:
                        yield key, result, image


class DownloadShardWriter:
    def __init__(self, layout: DownloadLayout, attempt: Path, shard: int, rows: pa.Table) -> None:
        self._attempt, self._name, self._started = attempt, shard_name(shard), time.time()
        self._format, self._extension = layout.output_format, layout.image_extension
        self._has_captions = rows["caption"].null_count < len(rows)
        self._table = pa.table(
            [column if _fits_json(column.type) else as_text(column) for column in rows.columns], names=rows.column_names
        )
        self._rows = self._table.to_pylist()
        self._statuses: Counter[str] = Counter()
        self._messages: Counter[str] = Counter()
        self._group: dict[int, dict[str, object]] = {}
        self._results, self._group_size, self._files = DOWNLOAD_RESULTS, _GROUP_ROWS, ExitStack()
        if self._format == "webdataset":
            self._tar = self._files.enter_context(SampleTar(attempt / f"{self._name}.tar"))
        elif self._format == "files":
            (attempt / self._name).mkdir()
        else:
            self._results, self._group_size = (
                self._results.append(pa.field(self._extension, pa.binary())),
                _GROUP_IMAGES,
            )
        schema = pa.schema([*self._table.schema, *self._results])
        self._parquet = self._files.enter_context(pq.ParquetWriter(attempt / f"{self._name}.parquet", schema))

    def add(self, index: int, result: RowResult, image: bytes | None) -> None:
        reason = result.get("reason")
        status = (
            "success" if not reason else "failed_to_resize" if reason in _FAILED_TO_RESIZE else "failed_to_download"
        )
        self._group[index] = stored = {name: result.get(name) for name in _RESULT_NAMES}
        stored |= {"status": status, "error_message": f"{reason}: {result['detail']}" if reason else None}
        if self._format == "parquet":
            stored[self._extension] = image
        elif image is not None:
            self._write_sample(self._rows[index] | stored, image)
        if len(self._group) == self._group_size:
            self._write_group()
        self._statuses[status] += 1
        self._messages[reason or status] += 1

    def finish(self) -> list[str]:
        self._write_group()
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
        stats_name = f"{self._name}_stats.json"
        (self._attempt / stats_name).write_text(json.dumps(statistics, indent=4))
        return [*names, stats_name]

    def close(self) -> None:
        self._files.close()

    def _write_sample(self, metadata: dict[str, object], image: bytes) -> None:
        if self._format == "webdataset":
            self._tar.add(metadata, image, self._extension, self._has_captions)
            return
        for name, content in sample_files(metadata, image, self._extension, self._has_captions).items():
            (self._attempt / self._name / name).write_bytes(content)

    def _write_group(self) -> None:
        if self._group:
            rows = self._table.take(list(self._group))
            results = pa.Table.from_pylist(list(self._group.values()), self._results)
            for group in row_groups(pa.table([*rows.columns, *results.columns], schema=self._parquet.schema)):
                self._parquet.write_table(group)
            self._group = {}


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
