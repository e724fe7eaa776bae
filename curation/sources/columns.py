"""Which of an input's columns are the URL, the caption and the ids."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from pairsift.curation.io.tables import as_text, distinct_names, json_text, with_columns
from pairsift.curation.sources.cells import JSON_TEXT, Unclear, needs_unpacking, pairs_in, values_of
from pairsift.curation.sources.source import NotAList
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.options import InputOptions
from pairsift.schemas.tables import ID_COLUMNS, SOURCE_PREFIX

# Where a list has both, `url` is usually the page that the image is on.
URL_NAMES = ("image_url", "img_url", "photo_image_url", "url", "image_link", "link", "image_urls", "urls", "image_src")
PATH_NAMES = ("path", "image_path", "img_path", "filepath", "file_name", "file", "image", "img", "image_name")
CAPTION_NAMES = (
    *("caption", "text", "captions", "txt", "alt_text", "alt", "title", "description"),
    *("sentences", "conversations", "comment"),
)
_IMAGE_COLUMNS = ("jpg", "png", "webp", "jpeg", "image", "img", "image_bytes", "bytes")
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


def listed(names: Sequence[str]) -> str:
    return ", ".join(repr(name) for name in names[:30] if name != PROBLEM)


def source_name(name: str) -> str:
    return SOURCE_PREFIX + name.strip().lower()


@dataclass(frozen=True)
class Columns:
    url: str | None
    caption: str | None

    @classmethod
    def find(
        cls, names: Sequence[str], options: InputOptions, label: str, need_url: bool, need_caption: bool
    ) -> Columns:
        def choose(given: str | None, usual: Sequence[str], needed: bool, what: str, fix: str) -> str | None:
            found = find_column(names, [given] if given else usual)
            if found is None and needed:
                missing = f"column {given!r}" if given else f"{what} column"
                error = PairsiftError if usual is CAPTION_NAMES else NotAList
                raise error(f"{label} has no {missing}; its columns are {listed(names)}. {fix}")
            return found

        url = choose(options.url_col, URL_NAMES + PATH_NAMES, need_url, "URL or path", "Name it with --url-col.")
        if (options.caption_col or "").lower() == NO_COLUMN:
            return cls(url, None)
        fix = "Name it with --caption-col, or use --caption-col none."
        needed = need_caption or (need_url and options.caption_col is not None)
        return cls(url, choose(options.caption_col, CAPTION_NAMES, needed, "caption", fix))

    def rows(self, table: pa.Table, with_ids: bool = True) -> pa.Table:
        """An input's table under the plan's names. A cell with several captions or URLs becomes several rows."""
        url, caption = (name if name in table.column_names else None for name in (self.url, self.caption))
        if (url and with_ids and needs_unpacking(table, url, True)) or (
            caption and needs_unpacking(table, caption, False)
        ):
            table = _one_row_per_pair(table, url, caption)
        names = table.column_names
        roles = {role: find_column(names, [role]) if with_ids else None for role in ID_COLUMNS}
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
    keys = list(dict.fromkeys(key for record in records for key in record))
    return json_table({key: [record.get(key) for record in records] for key in keys})


def json_table(columns: dict[str, list[Any]]) -> pa.Table:
    """JSON values as a table. A column whose values share no Arrow type is kept as JSON text."""
    arrays, fields = [], []
    for name, values in zip(distinct_names(columns), columns.values(), strict=True):
        try:
            array, metadata = pa.array(values), None
            if "struct" in str(array.type):  # the fields of objects vary from row to row
                raise TypeError
        except pa.ArrowException, TypeError, OverflowError:
            array, metadata = pa.array([json_text(value) for value in values], pa.string()), JSON_TEXT
        arrays.append(array)
        fields.append(pa.field(name, array.type, metadata=metadata))
    return pa.table(arrays, schema=pa.schema(fields))


def _text_or_null(column: pa.ChunkedArray, trim: bool) -> pa.ChunkedArray:
    if pa.types.is_floating(column.type):  # pandas writes a missing cell as NaN
        column = pc.if_else(pc.is_nan(column), None, column)
    text = as_text(column)
    text.validate(full=True)
    trimmed = pc.utf8_trim_whitespace(text)
    return pc.if_else(pc.equal(trimmed, ""), None, trimmed if trim else text)


def _one_row_per_pair(table: pa.Table, url: str | None, caption: str | None) -> pa.Table:
    cells = (
        values_of(table, name) if name in table.column_names else [None] * len(table)
        for name in (url or "", caption or "", PROBLEM)
    )
    rows: list[tuple[int, str | None, str | None, str | None]] = []
    for position, (url_cell, caption_cell, problem) in enumerate(zip(*cells, strict=True)):
        try:
            rows += [(position, *pair, problem) for pair in pairs_in(url_cell, caption_cell)]
        except Unclear as unclear:
            rows.append((position, json_text(url_cell), json_text(caption_cell), str(unclear)[:300]))
    parents, *texts = zip(*rows, strict=True) if rows else ((),) * 4
    columns = {
        name: pa.array(own, pa.string()) for name, own in zip((url, caption, PROBLEM), texts, strict=True) if name
    }
    return with_columns(table.take(pa.array(parents, pa.int64())), **columns)


def image_column(schema: pa.Schema) -> str | None:
    """The column of image bytes: plain, or Hugging Face's struct of `bytes` and `path`."""

    def holds_bytes(kind: pa.DataType) -> bool:
        if pa.types.is_struct(kind) and kind.get_field_index("bytes") >= 0:
            kind = kind.field("bytes").type
        return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind))

    return find_column([field.name for field in schema if holds_bytes(field.type)], _IMAGE_COLUMNS)
