"""Inputs that hold their images: what they share, Parquet and Arrow files with bytes, and img2dataset's output."""

import json
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from pairsift.curation.io.arrow_files import ARROW_SUFFIXES, arrow_schema, read_arrow
from pairsift.curation.io.files import arrow_input, is_file
from pairsift.curation.io.text_lines import format_suffix
from pairsift.curation.sources.columns import URL_NAMES, Columns, find_column, image_column
from pairsift.curation.sources.containers import Tar
from pairsift.curation.sources.file_kinds import is_image, split_suffix
from pairsift.curation.sources.list_formats import read_binary
from pairsift.curation.sources.local_files import sampled_digest
from pairsift.curation.sources.pairing import File
from pairsift.curation.sources.source import Source
from pairsift.schemas.options import InputOptions
from pairsift.schemas.reasons import Reason
from pairsift.schemas.tables import DOWNLOAD_RESULTS, SOURCE_PREFIX

_PROVENANCE = ("md5", "sha1", "sha256", "original_width", "original_height")
_DOWNLOAD_BOOKKEEPING = {*DOWNLOAD_RESULTS.names, "key", "txt", "input_file", "input_row"}


def is_download_record(names: list[str]) -> bool:
    return {"key", "status", "url"} <= set(names)


class PackedSource(Source):
    def __init__(self, path: Path, name: str, options: InputOptions) -> None:
        super().__init__(path, name)
        self._options = options

    @cached_property
    def fingerprint(self) -> str:
        return sampled_digest(self.path, block=1 << 20)

    def _columns(self, names: list[str]) -> Columns:
        found = Columns.find(names, self._options, str(self.path), need_url=False, need_caption=False)
        return Columns(find_column(names, [self._options.url_col or "url", *URL_NAMES]), found.caption)

    def _rows(self, metadata: pa.Table, locations: pa.Table) -> pa.Table:
        """From metadata, and row for row where each image is."""
        problems = [None if present else "the sample has no image" for present in locations["present"].to_pylist()]
        reason, provenance = Reason.FILE_MISSING, [None] * len(metadata)
        columns = self._columns(metadata.column_names)
        if is_download_record(metadata.column_names):
            metadata, provenance, problems = _without_bookkeeping(metadata, problems)  # type: ignore[assignment]
            reason = Reason.NOT_DOWNLOADED
        locations = locations.append_column("provenance", pa.array(provenance, pa.string()))
        locations = locations.append_column("problem", pa.array(problems, pa.string()))
        # A cell with several captions makes several rows, and each needs its image's location.
        rows = columns.rows(metadata.append_column("\0position", pa.array(range(len(metadata)), pa.int64())))
        locations = locations.take(rows[f"{SOURCE_PREFIX}\0position"])
        result = {name: rows[name] for name in rows.column_names if "\0" not in name}
        result |= {name: locations[name] for name in ("member", "offset", "length", "provenance")}
        result["mark"] = pc.if_else(rows["url"].is_null(), self.fingerprint[:16], None)
        result["url"] = pc.coalesce(rows["url"], locations["name"])
        missing = pc.if_else(locations["problem"].is_valid(), str(reason), None)
        result["reason"] = pc.coalesce(result.get("reason", missing), missing)
        result["detail"] = pc.coalesce(result.get("detail", locations["problem"]), locations["problem"])
        return pa.table(result)


def _without_bookkeeping(
    metadata: pa.Table, problems: list[str | None]
) -> tuple[pa.Table, list[str], list[str | None]]:
    """Give a downloader's record back the list's own columns, and keep what it knew of the original."""
    names = metadata.column_names
    records = metadata.select([name for name in (*_PROVENANCE, "status", "error_message") if name in names]).to_pylist()
    provenance = [json.dumps(_provenance(record)) for record in records]
    problems = [
        problem if record["status"] in ("success", None) else str(record.get("error_message") or record["status"])
        for record, problem in zip(records, problems, strict=True)
    ]
    kept = {name.lower().removeprefix(SOURCE_PREFIX): name for name in names if name not in _DOWNLOAD_BOOKKEEPING}
    return metadata.select(list(kept.values())).rename_columns(list(kept)), provenance, problems


def _provenance(record: dict[str, Any]) -> dict[str, Any]:
    """An untrusted record, less any value that is not a hash or a size."""
    values = {name: record.get(name) for name in _PROVENANCE}
    for name, value in values.items():
        if name.startswith("original_"):
            values[name] = int(value) if isinstance(value, int | float) and 0 < value < 2**31 else None
        elif not isinstance(value, str):
            values[name] = None
    return values


def location_table(records: list[dict[str, Any]]) -> pa.Table:
    types = {"name": pa.string(), "member": pa.string(), "offset": pa.int64(), "length": pa.int64()}
    return pa.Table.from_pylist(records, pa.schema(types | {"present": pa.bool_()}))


class ParquetImages(PackedSource):
    kind = "parquet"

    def __init__(self, path: Path, name: str, options: InputOptions, schema: pa.Schema) -> None:
        super().__init__(path, name, options)
        self._image = image_column(schema)
        self._names = [column for column in schema.names if column != self._image]
        self.has_captions = self._columns(self._names).caption is not None

    def tables(self) -> Iterator[pa.Table]:
        tables: Iterable[pa.Table] = read_binary(self.path, self._names)
        if not self._names:
            tables = [pa.table({"row": range(sum(map(len, read_binary(self.path, [self._image or ""]))))})]
        start = 0
        if is_download_record(self._names):  # one shard, stored in order of completion
            tables = [pa.concat_tables(tables)]
        for table in tables:
            rows = pa.array(range(start, start := start + len(table)))
            if is_download_record(self._names):
                rows = pc.sort_indices(table["key"])
                table = table.take(rows)
            locations = [
                {"name": f"{self.path.name}/{row}", "offset": row, "present": True} for row in rows.to_pylist()
            ]
            yield self._rows(table, location_table(locations))


class DownloadedShard(PackedSource):
    """img2dataset's `00000.parquet`, which lists failures too, with `00000.tar` or `00000/` beside it."""

    def __init__(self, path: Path, name: str, options: InputOptions) -> None:
        super().__init__(path, name, options)
        archive = path.with_suffix(".tar")
        self.kind = "tar" if is_file(archive) else "files"
        self.location = (archive if self.kind == "tar" else path.with_suffix("")).resolve()
        self.has_captions = self._columns(pq.read_schema(arrow_input(path)).names).caption is not None

    def tables(self) -> Iterator[pa.Table]:
        metadata = pq.read_table(arrow_input(self.path)).sort_by("key")  # it is stored in order of completion
        keys = metadata["key"].to_pylist()
        if self.kind == "tar":
            with self.location.open("rb") as file:
                images = images_by_key(Tar(file).files)
            locations = [{"name": key, **location_of(images.get(key))} for key in keys]
        else:
            files = {file.stem: file.name for file in self.location.glob("*") if is_image(file.name)}
            locations = [{"name": key, "member": files.get(key), "present": key in files} for key in keys]
        yield self._rows(metadata, location_table(locations))


def images_by_key(files: Iterable[File]) -> dict[str, File]:
    """For a tar that a downloader wrote, in which no two images share a key."""
    return {split_suffix(file.name)[0]: file for file in files if is_image(file.name)}


def location_of(image: File | None) -> dict[str, Any]:
    return {"offset": image.offset, "length": image.size, "present": True} if image else {"present": False}


def _bytes_in(column: pa.Array) -> pa.Array:
    return pc.struct_field(column, "bytes") if pa.types.is_struct(column.type) else column


def parquet_images(path: Path, rows: Collection[int]) -> Iterator[tuple[int, bytes | None]]:
    """The image cells of those rows, in the file's order."""
    wanted = set(rows)
    if format_suffix(path) in ARROW_SUFFIXES:  # mapped, so skipping rows costs nothing
        columns = (_bytes_in(table[0]) for table in read_arrow(path, [image_column(arrow_schema(path)) or ""]))
        yield from ((row, cell.as_py()) for row, cell in enumerate(chain.from_iterable(columns)) if row in wanted)
        return
    with pq.ParquetFile(arrow_input(path), buffer_size=1 << 20, pre_buffer=False) as file:
        name, row = image_column(file.schema_arrow), 0
        for group in range(file.num_row_groups):
            end = row + file.metadata.row_group(group).num_rows
            if wanted and min(wanted) < end:
                for batch in file.iter_batches(16, [group], [name], use_threads=False):
                    for cell in _bytes_in(batch[0]):
                        if row in wanted:
                            wanted.remove(row)
                            yield row, cell.as_py()
                        row += 1
                    if not wanted:
                        return
            row = end
