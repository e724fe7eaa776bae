"""Which of an input's columns are the URL, the caption and the ids."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from pairsift.curation.io.tables import as_text, distinct_names, json_text
from pairsift.curation.sources.source import NotAList
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.options import InputOptions
from pairsift.schemas.tables import ID_COLUMNS, SOURCE_PREFIX

URL_NAMES = ("url", "image_url", "img_url", "photo_image_url", "image_link", "link")
PATH_NAMES = ("path", "image_path", "img_path", "filepath", "file_name", "file", "image", "img")
CAPTION_NAMES = ("caption", "text", "captions", "txt", "alt_text", "alt", "title", "description")
NO_COLUMN = "none"
# Columns that a reader adds to flag a row that it could not parse.
PROBLEM = "\0problem"


def plain_name(name: str) -> str:
    """`Image URL`, `image-url` and `imageUrl` are one name."""
    return re.sub(r"[\W_]+", "", name.lower())


def find_column(names: Iterable[str], wanted: Iterable[str]) -> str | None:
    present = list(names)
    by_plain_name = {plain_name(name): name for name in reversed(present)}
    for name in wanted:
        if found := name if name in present else by_plain_name.get(plain_name(name) or name):
            return found
    return None


def source_name(name: str) -> str:
    return SOURCE_PREFIX + name.strip().lower()


@dataclass(frozen=True)
class Columns:
    url: str | None
    caption: str | None

    @classmethod
    def find(
        cls, names: Sequence[str], options: InputOptions, label: str, need_url: bool, need_caption: bool
    ) -> "Columns":
        def choose(given: str | None, usual: Sequence[str], needed: bool, what: str, fix: str) -> str | None:
            found = find_column(names, [given] if given else usual)
            if found is None and needed:
                missing = f"column {given!r}" if given else f"{what} column"
                listed = ", ".join(repr(name) for name in names[:30] if name != PROBLEM)
                error = PairsiftError if usual is CAPTION_NAMES else NotAList
                raise error(f"{label} has no {missing}; its columns are {listed}. {fix}")
            return found

        url = choose(options.url_col, URL_NAMES + PATH_NAMES, need_url, "URL or path", "Name it with --url-col.")
        if (options.caption_col or "").lower() == NO_COLUMN:
            return cls(url, None)
        fix = "Name it with --caption-col, or use --caption-col none."
        needed = need_caption or (need_url and options.caption_col is not None)
        return cls(url, choose(options.caption_col, CAPTION_NAMES, needed, "caption", fix))

    def rows(self, table: pa.Table) -> pa.Table:
        """An input's table under the plan's names. A cell with several captions becomes several rows."""
        if self.caption and self.caption in table.column_names and _is_list(table.schema.field(self.caption).type):
            table = _one_row_per_item(table, self.caption)
        names = table.column_names
        roles = {role: find_column(names, [role]) for role in ID_COLUMNS}
        roles |= {"url": self.url, "caption": self.caption}
        columns = {
            role: _text_or_null(table[name], trim=role != "caption")
            if name in names
            else pa.nulls(len(table), pa.string())
            for role, name in roles.items()
        }
        if PROBLEM in names:
            columns["detail"] = table[PROBLEM]
            columns["reason"] = pc.if_else(table[PROBLEM].is_valid(), "malformed_row", None)
        for name in names:
            if name != PROBLEM and name not in roles.values():
                columns[source_name(name)] = table[name]
        return pa.table(columns)


def records_table(records: Sequence[dict[str, Any]]) -> pa.Table:
    """JSON objects as a table. A column whose values share no Arrow type is kept as JSON text."""
    keys = list(dict.fromkeys(key for record in records for key in record))
    columns = []
    for key in keys:
        values = [record.get(key) for record in records]
        try:
            column = pa.array(values)
            if "struct" in str(column.type):  # the fields of objects vary from row to row
                raise TypeError
        except (pa.ArrowException, TypeError, OverflowError):
            column = pa.array([json_text(value) for value in values], pa.string())
        columns.append(column)
    return pa.table(columns, names=distinct_names(keys))


def _text_or_null(column: pa.ChunkedArray, trim: bool) -> pa.ChunkedArray:
    if pa.types.is_floating(column.type):  # pandas writes a missing cell as NaN
        column = pc.if_else(pc.is_nan(column), None, column)
    text = as_text(column)
    text.validate(full=True)
    trimmed = pc.utf8_trim_whitespace(text)
    return pc.if_else(pc.equal(trimmed, ""), None, trimmed if trim else text)


def _is_list(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind))


def _one_row_per_item(table: pa.Table, name: str) -> pa.Table:
    cells = [cell or [None] for cell in table[name].to_pylist()]
    parents = pa.array([row for row, cell in enumerate(cells) for _ in cell], pa.int64())
    items = pa.array([json_text(item) for cell in cells for item in cell], pa.string())
    return table.take(parents).set_column(table.schema.get_field_index(name), name, items)
