"""Lists of URLs or paths: Parquet, delimited text and JSON records."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

import ijson
import pyarrow as pa
import pyarrow.compute as pc
from pydantic_core import from_json

from pairsift.curation.io.files import location
from pairsift.curation.io.parquet import BATCH_ROWS
from pairsift.curation.io.tables import as_text
from pairsift.curation.io.text_lines import line_blocks, open_binary
from pairsift.curation.sources.columns import PROBLEM, URL_NAMES, Columns, find_column, records_table, source_name
from pairsift.curation.sources.dialect import NUMBERED_IMAGE, is_locator, is_url
from pairsift.curation.sources.local_files import MarkReader
from pairsift.curation.sources.source import NotAList, Source
from pairsift.schemas.errors import first_line
from pairsift.schemas.options import InputOptions

_NUMBER = r"^\s*([-+]?(0|[1-9]\d*|\d*\.\d+)([eE][-+]?\d+)?)?\s*$"


class ListSource(Source):
    def __init__(
        self, path: Path, name: str, read: Callable[[], Iterator[pa.Table]], options: InputOptions, need_caption: bool
    ) -> None:
        super().__init__(path, name)
        self._read = read
        first = next(read(), None)
        if first is None or not len(first):
            raise NotAList(f"{path} has no rows. Give a list with a URL or path and a caption in each row.")
        self._columns = Columns.find(first.column_names, options, str(path), True, need_caption)
        self.columns = {"url": self._columns.url, "caption": self._columns.caption}
        self.has_captions = self._columns.caption is not None
        self.kind = "files" if _holds_paths(first, self._columns.url or "") else "urls"
        self.location = (location(options.root) if options.root else path.parent).resolve()
        self.numeric_text_columns = [
            source_name(field.name)
            for field in first.schema
            if field.name != PROBLEM and field.type == pa.string() and _holds_numbers(first[field.name][:2000])
        ]

    def tables(self) -> Iterator[pa.Table]:
        with closing(MarkReader(self.location)) as marks_of:
            for table in self._read():
                rows = self._columns.rows(table)
                yield _with_marks(rows, self.location, marks_of) if self.kind == "files" else rows


def _with_marks(rows: pa.Table, root: Path, marks_of: MarkReader) -> pa.Table:
    """Make paths relative, and add the `mark` that tells apart two folders' files of the same name."""
    paths = pc.replace_substring(rows["url"], "\\", "/")
    prefix = f"{root.as_posix()}/"
    paths = pc.if_else(pc.starts_with(paths, prefix), pc.utf8_slice_codeunits(paths, len(prefix)), paths)
    paths = pc.replace_substring_regex(pc.replace_substring_regex(paths, r"^(\./)+", ""), NUMBERED_IMAGE, r"\1")
    distinct = pc.unique(paths)
    marks = pa.array(marks_of(distinct.to_pylist()), pa.string())
    rows = rows.set_column(rows.schema.get_field_index("url"), "url", paths)
    return rows.append_column("mark", marks.take(pc.index_in(paths, distinct)))


def _holds_paths(table: pa.Table, name: str) -> bool:
    cells = [cell for cell in as_text(table[name][:1000]).to_pylist() if cell and cell.strip()]
    if find_column([name], URL_NAMES):
        return bool(cells) and all(is_locator(cell) and ":" not in cell and cell[:2] != "//" for cell in cells)
    return 2 * sum(map(is_url, cells)) <= len(cells)


def _holds_numbers(column: pa.ChunkedArray) -> bool:
    return (pc.mean(pc.match_substring_regex(column.filter(pc.not_equal(column, "")), _NUMBER)).as_py() or 0) >= 0.7


def read_json_lines(path: Path) -> Iterator[pa.Table]:
    lines = (line for block in line_blocks(path) for line in block.to_pylist() if line.strip())
    return record_tables(map(_parse_json_line, lines))


def read_json_array(path: Path) -> Iterator[pa.Table]:
    return record_tables(json_items(path, "item"))


def json_items(path: Path, prefix: str) -> Iterator[Any]:
    with open_binary(path) as file:
        yield from ijson.items(file, prefix, use_float=True)


def record_tables(records: Iterable[Any]) -> Iterator[pa.Table]:
    objects = (
        record if record and isinstance(record, dict) else {PROBLEM: "not a JSON object with fields"}
        for record in records
    )
    while batch := list(islice(objects, BATCH_ROWS)):
        yield records_table(batch)


def _parse_json_line(line: str) -> Any:
    try:
        return from_json(line)
    except ValueError as error:
        return {PROBLEM: f"not JSON ({first_line(error)}): {line[:200]}"}
