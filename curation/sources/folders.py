"""A folder of the user's own images, with or without a caption file beside each."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import closing
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from pairsift.curation.io.files import location
from pairsift.curation.io.parquet import BATCH_ROWS
from pairsift.curation.sources.local_files import MarkReader, file_within
from pairsift.curation.sources.source import IMAGE_SUFFIXES, Source
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.reasons import Reason, Rejected
from pairsift.schemas.tables import PLAN

CAPTION_SUFFIXES = (".txt", ".caption")
MAX_CAPTION_BYTES = 1_000_000


class PhotoFolder(Source):
    kind = "files"
    is_photo_folder = True

    def __init__(self, path: Path, files: Iterable[Path], root: str | None) -> None:
        super().__init__(path, f"{path.resolve().name}/")
        self.location = (location(root) if root else path).resolve()
        if not path.resolve().is_relative_to(self.location):
            raise PairsiftError(f"--root {root} does not contain {path}. Name a folder that does.")
        prefix = Path(path.resolve().relative_to(self.location).as_posix())
        self._names = sorted((prefix / file.relative_to(path).as_posix()).as_posix() for file in files)
        self._captions = {_stem(name): name for name in self._names if name.lower().endswith(CAPTION_SUFFIXES)}
        self._images = [name for name in self._names if Path(name).suffix.lower() in IMAGE_SUFFIXES]
        self.has_captions = any(_stem(name) in self._captions for name in self._images)

    def tables(self) -> Iterator[pa.Table]:
        return iter(self._tables)

    @cached_property
    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        for table in self._tables:
            digest.update(repr(table.select(["url", "mark", "caption"]).to_pydict()).encode())
        return digest.hexdigest()

    @cached_property
    def _tables(self) -> list[pa.Table]:
        records, tables = self._records(), []
        while batch := list(islice(records, BATCH_ROWS)):
            tables.append(pa.Table.from_pylist(batch, PLAN).drop_columns("input_row"))
        return tables

    def _records(self) -> Iterator[dict[str, Any]]:
        with closing(MarkReader(self.location)) as marks_of:
            marks = marks_of(self._images)
        for name, mark in zip(self._images, marks, strict=True):
            record = {"url": _storable(name), "mark": mark}
            try:
                if record["url"] != name:
                    raise Rejected(Reason.MALFORMED_ROW, "the file's name is not UTF-8; rename it")
                record["caption"] = self._caption(name)
            except Rejected as problem:
                record |= {"reason": problem.reason, "detail": problem.detail}
            yield record
        if self.has_captions:  # otherwise a text file is only a note
            stems = {_stem(name) for name in self._images}
            for stem, name in self._captions.items():
                if stem not in stems:
                    yield {"url": _storable(name), "reason": Reason.FILE_MISSING, "detail": "a caption with no image"}

    def _caption(self, image: str) -> str | None:
        name = self._captions.get(_stem(image))
        if name is None:
            return None
        try:
            with file_within(self.location, name).open(encoding="utf-8-sig") as file:
                return file.read(MAX_CAPTION_BYTES).strip() or None
        except (OSError, UnicodeError):
            raise Rejected(Reason.MALFORMED_ROW, f"cannot read {name} as UTF-8 text") from None


def _stem(name: str) -> str:
    """`a.txt` and `a.png.txt` both belong to `a.png`."""
    stem = name.rpartition(".")[0]
    return (
        stem.rpartition(".")[0]
        if Path(stem).suffix.lower() in IMAGE_SUFFIXES and name.lower().endswith(CAPTION_SUFFIXES)
        else stem
    )


def _storable(name: str) -> str:
    return os.fsencode(name).decode(errors="backslashreplace")
