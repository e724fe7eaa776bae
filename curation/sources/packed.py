"""Inputs that hold their images: WebDataset tars, Parquet with bytes, and img2dataset's output."""

import json
import tarfile
from abc import abstractmethod
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pydantic_core import from_json

from pairsift.curation.io.files import arrow_input, local_copy, open_file
from pairsift.curation.io.parquet import BATCH_ROWS, read_parquet
from pairsift.curation.sources.columns import PROBLEM, URL_NAMES, Columns, find_column, records_table
from pairsift.curation.sources.folders import MAX_CAPTION_BYTES
from pairsift.curation.sources.local_files import sampled_digest
from pairsift.curation.sources.source import IMAGE_SUFFIXES, Source
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.options import InputOptions
from pairsift.schemas.reasons import Reason
from pairsift.schemas.tables import DOWNLOAD_RESULTS, SOURCE_PREFIX

_IMAGE_COLUMNS = ("jpg", "png", "webp", "jpeg", "image", "img", "image_bytes", "bytes")
_PROVENANCE = ("md5", "sha1", "sha256", "original_width", "original_height")
_DOWNLOAD_BOOKKEEPING = {*DOWNLOAD_RESULTS.names, "key", "txt", "input_file", "input_row"}


def image_column(schema: pa.Schema) -> str | None:
    """The column of image bytes: plain, or Hugging Face's struct of `bytes` and `path`."""

    def holds_bytes(kind: pa.DataType) -> bool:
        if pa.types.is_struct(kind) and kind.get_field_index("bytes") >= 0:
            kind = kind.field("bytes").type
        return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind))

    return find_column([field.name for field in schema if holds_bytes(field.type)], _IMAGE_COLUMNS)


def is_download_record(names: list[str]) -> bool:
    return {"key", "status", "url"} <= set(names)


def tar_samples(path: Path, may_be_cut: bool = False) -> dict[str, dict[str, tarfile.TarInfo]]:
    """A tar's files by WebDataset key and then by extension, without reading them."""
    samples: dict[str, dict[str, tarfile.TarInfo]] = {}
    forgiven = [tarfile.ReadError] if may_be_cut else []
    with suppress(*forgiven), path.open("rb") as file, tarfile.open(None, "r:", file) as archive:
        for member in archive:
            folder, slash, name = member.name.removeprefix("./").rpartition("/")
            stem, _, extension = name.partition(".")
            if member.isfile() and stem:
                samples.setdefault(folder + slash + stem, {})[extension.lower()] = member
        file.seek(archive.offset)
        if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):  # tarfile would just stop early
            raise tarfile.ReadError("it is cut short or damaged")
    return samples


def image_member(members: dict[str, tarfile.TarInfo]) -> tarfile.TarInfo | None:
    return next((item for ending, item in members.items() if f".{ending.rpartition('.')[2]}" in IMAGE_SUFFIXES), None)


class PackedSource(Source):
    def __init__(self, path: Path, name: str, options: InputOptions) -> None:
        super().__init__(path, name)
        self.location, self._options = path.resolve(), options

    @cached_property
    def fingerprint(self) -> str:
        return sampled_digest(self.path, block=1 << 20)

    @abstractmethod
    def _parts(self) -> Iterator[tuple[pa.Table, pa.Table]]:
        """Metadata, and row for row where each image is: `member`, `offset`, `length` and a `name`."""

    def tables(self) -> Iterator[pa.Table]:
        for metadata, locations in self._parts():
            yield self._rows(metadata, locations)

    def _columns(self, names: list[str]) -> Columns:
        found = Columns.find(names, self._options, str(self.path), need_url=False, need_caption=False)
        return Columns(find_column(names, [self._options.url_col or "url", *URL_NAMES]), found.caption)

    def _rows(self, metadata: pa.Table, locations: pa.Table) -> pa.Table:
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


def _locations(records: list[dict[str, Any]]) -> pa.Table:
    types = {"name": pa.string(), "member": pa.string(), "offset": pa.int64(), "length": pa.int64()}
    return pa.Table.from_pylist(records, pa.schema(types | {"present": pa.bool_()}))


def _tar_location(name: str, members: dict[str, tarfile.TarInfo]) -> dict[str, Any]:
    image = image_member(members)
    if image is None:
        return {"name": name, "present": False}
    return {"name": name, "offset": image.offset_data, "length": image.size, "present": True}


class WebDatasetTar(PackedSource):
    kind = "tar"

    def __init__(self, path: Path, name: str, options: InputOptions) -> None:
        super().__init__(path, name, options)
        with open_file(path) as file, tarfile.open(None, "r:", file) as archive:
            first = [member for _, member in zip(range(100), archive, strict=False)]
            records = [self._metadata(archive, {member.name.rpartition(".")[2].lower(): member}) for member in first]
        if not first:
            raise PairsiftError(f"{path} holds no files. Leave it out.")
        self.has_captions = self._columns([key for record in records for key in record]).caption is not None

    def _parts(self) -> Iterator[tuple[pa.Table, pa.Table]]:
        with local_copy(self.path) as tar, tar.open("rb") as file, tarfile.open(None, "r:", file) as archive:
            samples = list(tar_samples(tar).items())
            for start in range(0, len(samples), BATCH_ROWS):
                batch = samples[start : start + BATCH_ROWS]
                records = [{"key": key} | self._metadata(archive, members) for key, members in batch]
                yield (
                    records_table(records),
                    _locations([_tar_location(f"{self.path.name}/{key}", members) for key, members in batch]),
                )

    def _metadata(self, archive: tarfile.TarFile, members: dict[str, tarfile.TarInfo]) -> dict[str, Any]:
        def read(extension: str) -> str:
            file = archive.extractfile(members[extension])
            return file.read(MAX_CAPTION_BYTES).decode("utf-8-sig") if file else ""

        try:
            record = from_json(read("json")) if "json" in members else {}
            record = record if isinstance(record, dict) else {"json": record}
            for extension in members.keys() & {"txt", "caption"}:
                record["caption"] = read(extension).strip()
        except ValueError:
            return {PROBLEM: "the sample's caption or JSON cannot be read"}
        return record


class ParquetImages(PackedSource):
    kind = "parquet"

    def __init__(self, path: Path, name: str, options: InputOptions) -> None:
        super().__init__(path, name, options)
        schema = pq.read_schema(arrow_input(path))
        self._names = [column for column in schema.names if column != image_column(schema)]
        self.has_captions = self._columns(self._names).caption is not None

    def _parts(self) -> Iterator[tuple[pa.Table, pa.Table]]:
        count, start = pq.read_metadata(arrow_input(self.path)).num_rows, 0
        tables = read_parquet(self.path, self._names) if self._names else [pa.table({"row": range(count)})]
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
            yield table, _locations(locations)


class DownloadedShard(PackedSource):
    """img2dataset's `00000.parquet`, which lists failures too, with `00000.tar` or `00000/` beside it."""

    def __init__(self, path: Path, name: str, options: InputOptions) -> None:
        super().__init__(path, name, options)
        archive = path.with_suffix(".tar")
        self.kind = "tar" if archive.is_file() else "files"
        self.location = (archive if archive.is_file() else path.with_suffix("")).resolve()
        self.has_captions = self._columns(pq.read_schema(arrow_input(path)).names).caption is not None

    def _parts(self) -> Iterator[tuple[pa.Table, pa.Table]]:
        metadata = pq.read_table(arrow_input(self.path)).sort_by("key")  # it is stored in order of completion
        keys = metadata["key"].to_pylist()
        if self.kind == "tar":
            samples = tar_samples(self.location)
            yield metadata, _locations([_tar_location(key, samples.get(key, {})) for key in keys])
        else:
            files = {file.stem: file.name for file in self.location.glob("*") if file.suffix.lower() in IMAGE_SUFFIXES}
            yield (
                metadata,
                _locations([{"name": key, "member": files.get(key), "present": key in files} for key in keys]),
            )


def parquet_images(path: Path, rows: Collection[int]) -> Iterator[tuple[int, bytes | None]]:
    """The image cells of those rows, in the file's order."""
    wanted = set(rows)
    with pq.ParquetFile(arrow_input(path), buffer_size=1 << 20, pre_buffer=False) as file:
        name, row = image_column(file.schema_arrow), 0
        for group in range(file.num_row_groups):
            end = row + file.metadata.row_group(group).num_rows
            if wanted and min(wanted) < end:
                for batch in file.iter_batches(16, [group], [name], use_threads=False):
                    cells = pc.struct_field(batch[0], "bytes") if pa.types.is_struct(batch[0].type) else batch[0]
                    for cell in cells:
                        if row in wanted:
                            wanted.remove(row)
                            yield row, cell.as_py()
                        row += 1
                    if not wanted:
                        return
            row = end
