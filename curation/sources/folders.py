"""A folder of the user's own images, with their captions in sidecars, in lists, or nowhere."""

import hashlib
import os
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import cached_property, partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from pairsift.curation.io.parquet import BATCH_ROWS
from pairsift.curation.io.tables import concatenated, conform, widen, with_columns
from pairsift.curation.sources.columns import Columns, source_name
from pairsift.curation.sources.containers import Folder
from pairsift.curation.sources.contents import Contents, as_photo_record
from pairsift.curation.sources.file_kinds import storable
from pairsift.curation.sources.json_lists import record_tables
from pairsift.curation.sources.local_files import FileReader, mark_of, read_within
from pairsift.curation.sources.pairing import File, Sample
from pairsift.curation.sources.source import Source
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.options import InputOptions
from pairsift.schemas.reasons import Reason
from pairsift.schemas.tables import PLAN

_PATH = "\0path"
EXIF_COLUMNS = pa.schema([(source_name("date_taken"), pa.timestamp("ms")), (source_name("camera"), pa.string())])


class PhotoFolder(Source):
    kind = "files"

    def __init__(self, folder: Folder, options: InputOptions, need_caption: bool, is_partial: bool = False) -> None:
        """It `is_partial` if the user named some of its files, and the others may well be there too."""
        super().__init__(folder.path, storable(f"{folder.path.resolve().name}/"))
        if not folder.is_under_root:
            raise PairsiftError(f"--root {options.root} does not contain {folder.path}. Name a folder that does.")
        self.folder, self.location, self.is_partial, self._wants_exif = folder, folder.root, is_partial, options.exif
        self._contents = contents = Contents(folder, "" if folder.top else self.name, options, need_caption)
        self._recalled: pa.Table | None = None
        lists = [listed.source for listed in contents.lists]
        self.unused, self.notes = contents.unused.groups(), [note for each in lists for note in each.notes]
        self.numeric_text_columns = [name for each in lists for name in each.numeric_text_columns]
        self.is_photo_folder = any(sample.image for sample in contents.samples)
        self.has_captions = any(each.has_captions for each in lists)
        if not self.is_photo_folder and all(each.columns == lists[0].columns for each in lists):
            self.columns = lists[0].columns if lists else {}

    @property
    def address(self) -> str:
        """Tells where the folder is from where another is, without giving the path away."""
        return hashlib.sha256(os.fsencode(str(self.folder.path.resolve()))).hexdigest()[:16]

    def recall(self, planned: pa.Table) -> None:
        """What an earlier run found in this very folder. Files with the same stamp are then not read again."""
        self._recalled = planned

    @property
    def marks(self) -> pa.ChunkedArray:
        return self._marked["mark"]

    def first_rows(self) -> pa.Table:
        rows = self._described[:1000]
        return conform(rows, widen(rows.schema, EXIF_COLUMNS)) if self._wants_exif else rows

    def tables(self) -> Iterator[pa.Table]:
        yield self.rows

    @cached_property
    def fingerprint(self) -> str:
        digest, rows = hashlib.sha256(), self._marked.select(["url", "mark", "caption"])
        for start in range(0, len(rows), BATCH_ROWS):
            digest.update(repr(rows[start : start + BATCH_ROWS].to_pydict()).encode())
        return digest.hexdigest()

    @cached_property
    def rows(self) -> pa.Table:
        if not self._wants_exif:
            return self._marked
        from pairsift.curation.images.exif import date_and_camera

        found = self._per_file(EXIF_COLUMNS.names, partial(read_within, date_and_camera, self.location))
        columns = {
            field.name: pa.array([own and own[n] for own in found], field.type) for n, field in enumerate(EXIF_COLUMNS)
        }
        return with_columns(self._marked, **columns)

    @cached_property
    def _marked(self) -> pa.Table:
        marks = self._per_file(["mark"], partial(mark_of, self.location))
        return with_columns(self._described, mark=pa.array(marks, pa.string()))

    def _per_file(self, columns: list[str], read: Callable[[str], Any]) -> list[Any]:
        """For each row, what `read` says of its file, or what it said last time. Several columns make a tuple."""
        known: dict[str, Any] = {}
        if self._recalled is not None and set(columns) <= set(self._recalled.column_names):
            usable = self._recalled.filter(pc.field("stamp").is_valid() & pc.field("mark").is_valid())
            values = [usable[name].to_pylist() for name in columns]
            known = dict(
                zip(
                    usable["stamp"].to_pylist(),
                    values[0] if len(values) == 1 else zip(*values, strict=True),
                    strict=True,
                )
            )
        urls, stamps = (self._described[name].to_pylist() for name in ("url", "stamp"))
        unread = dict.fromkeys(url for url, stamp in zip(urls, stamps, strict=True) if url and stamp not in known)
        unread = {url: None for url in unread if url not in self._orphans}
        with closing(FileReader(read)) as reader:
            fresh = dict(zip(unread, reader(list(unread)), strict=True))
        return [known[stamp] if stamp in known else fresh.get(url) for url, stamp in zip(urls, stamps, strict=True)]

    @cached_property
    def _orphans(self) -> set[str]:
        return {sample.files[0].name for sample in self._contents.samples if not sample.image}

    @cached_property
    def _described(self) -> pa.Table:
        """The rows, with all that is known without opening an image."""
        contents = self._contents
        tables = [PLAN.empty_table().drop_columns("input_row"), *(listed.rows for listed in contents.lists)]
        if images := [sample for sample in contents.samples if sample.image]:
            records = (self._record(sample) for sample in images)
            tables += [Columns(_PATH, "caption").rows(table, with_ids=False) for table in record_tables(records)]
        lost = {"reason": Reason.FILE_MISSING, "detail": "a caption with no image"}
        tables.append(
            pa.Table.from_pylist([{"url": storable(name), **lost} for name in sorted(self._orphans)], tables[0].schema)
        )
        rows, files = concatenated(tables), {file.name: file for file in self.folder.files}
        return with_columns(
            rows, stamp=pa.array([_stamp(files.get(url)) for url in rows["url"].to_pylist()], pa.string())
        )

    def _record(self, sample: Sample) -> dict[str, Any]:
        record = self._contents.record_of(sample)
        return {_PATH: storable(sample.files[0].name), **(as_photo_record(record) if sample.record else record)}


def _stamp(file: File | None) -> str | None:
    """Changes when the file is moved or written to."""
    if file is None or file.modified is None:
        return None
    return hashlib.blake2b(f"{file.name}\n{file.size}\n{file.modified}".encode(), digest_size=8).hexdigest()
