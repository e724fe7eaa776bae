"""Tars and zips of images, WebDataset's among them."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from pairsift.curation.io.files import local_copy, open_file
from pairsift.curation.io.parquet import BATCH_ROWS
from pairsift.curation.io.tables import with_columns
from pairsift.curation.sources.columns import NO_COLUMN, URL_NAMES, Columns, find_column, records_table
from pairsift.curation.sources.containers import Container, Tar, Zip
from pairsift.curation.sources.contents import Contents, as_photo_record
from pairsift.curation.sources.file_kinds import storable
from pairsift.curation.sources.packed import PackedSource, location_of, location_table
from pairsift.curation.sources.pairing import File, Sample
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.options import InputOptions
from pairsift.schemas.reasons import Reason
from pairsift.schemas.tables import PLAN

_MEMBERS_LOOKED_AT = 100


class Archive(PackedSource):
    def __init__(self, path: Path, name: str, options: InputOptions, need_caption: bool) -> None:
        super().__init__(path, name, options)
        self.kind, self._need_caption = "zip" if path.suffix.lower() == ".zip" else "tar", need_caption
        with open_file(path) as file:
            container = Zip(file) if self.kind == "zip" else Tar(file, _MEMBERS_LOOKED_AT)
            if not container.files:
                raise PairsiftError(f"{path} holds no files. Leave it out.")
            contents = self._contents(container)
            records = map(contents.record_of, contents.samples[:_MEMBERS_LOOKED_AT])
            self.has_captions = any(each.source.has_captions for each in contents.lists) or any(
                record.get("caption") for record in records
            )
            # A zip is a packed folder, and not a shard of a training set.
            self.is_photo_folder = self.kind == "zip" and bool(contents.samples)

    def tables(self) -> Iterator[pa.Table]:
        with local_copy(self.path) as copy, copy.open("rb") as file:
            container = Zip(file) if self.kind == "zip" else Tar(file)
            contents = self._contents(container)
            self.unused = contents.unused.groups()
            for listed in contents.lists:
                self.numeric_text_columns += listed.source.numeric_text_columns
                yield self._listed_rows(listed.rows, [*container.files, *container.hidden])
            order = {file: position for position, file in enumerate(container.files)}
            samples = sorted(contents.samples, key=lambda sample: order[sample.files[0]])
            keys = _distinct_keys(samples)
            for start in range(0, len(samples), BATCH_ROWS):
                batch = list(zip(keys[start:], samples[start : start + BATCH_ROWS], strict=False))
                records = [{"key": key} | self._record(contents, sample) for key, sample in batch]
                locations = [{"name": f"{self.path.name}/{key}", **location_of(each.image)} for key, each in batch]
                yield self._rows(records_table(records), location_table(locations))

    def _contents(self, container: Container) -> Contents:
        return Contents(container, f"{self.name}/", self._options, self._need_caption)

    def _record(self, contents: Contents, sample: Sample) -> dict[str, Any]:
        record = contents.record_of(sample)
        return as_photo_record(record) if self.kind == "zip" else record

    def _columns(self, names: list[str]) -> Columns:
        url = None if self.kind == "zip" else find_column(names, [self._options.url_col or "url", *URL_NAMES])
        return Columns(url, "caption" if (self._options.caption_col or "").lower() != NO_COLUMN else None)

    def _listed_rows(self, rows: pa.Table, files: list[File]) -> pa.Table:
        by_name, copies = {file.name: file for file in files}, Counter(file.name for file in files)
        stated = rows["detail"].to_pylist() if "detail" in rows.column_names else [None] * len(rows)
        records = []
        for name, detail in zip(rows["url"].to_pylist(), stated, strict=True):
            record: dict[str, Any] = {"url": name and f"{self.path.name}/{name}", "mark": self.fingerprint[:16]}
            image = by_name.get(name)
            if copies[name] > 1:
                detail = "its name is in the archive several times, and it is unclear which image is meant"
            if detail := detail or (image and image.problem):
                record |= {"reason": Reason.MALFORMED_ROW, "detail": detail}
            elif image is None:
                record |= {"reason": Reason.FILE_MISSING, "detail": "no such file in the archive"}
            records.append(record | location_of(image))
        names = ("url", "mark", "offset", "length", "reason", "detail")
        found = pa.Table.from_pylist(records, pa.schema(map(PLAN.field, names)))
        return with_columns(rows, **{name: found[name] for name in names})


def _distinct_keys(samples: list[Sample]) -> list[str]:
    """Images that share a key go by their whole names, and repeats of a name are numbered."""
    names = Counter(key for key, _ in {(sample.key, sample.files[0].name) for sample in samples})
    seen, keys = Counter[str](), []
    for sample in samples:
        seen[key := storable(sample.key if names[sample.key] == 1 else sample.files[0].name)] += 1
        keys.append(key if seen[key] == 1 else f"{key}#{seen[key]}")
    return keys
