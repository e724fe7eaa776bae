"""CSV, TSV and plain lists, read so that a stray quote does not move a caption to another URL.

Most lines are plainly one row, and Arrow parses those in bulk. The few others are settled one by one.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from pairsift.curation.io.text_lines import line_blocks
from pairsift.curation.sources.columns import CAPTION_NAMES, PROBLEM, find_column
from pairsift.curation.sources.dialect import Dialect, find_dialect, is_locator, split_cells
from pairsift.curation.sources.numbers import has_decimal_commas, with_decimal_points

MAX_LINES_IN_ROW = 1000
_SAMPLE_BYTES = 100_000


def read_delimited(path: Path, wanted: Sequence[str]) -> Iterator[pa.Table]:
    """Every cell is text, as written but for decimal commas. Yields at least one table, to make the columns known."""
    sample = [line for block in islice(line_blocks(path, _SAMPLE_BYTES), 2) for line in block.to_pylist()]
    dialect = find_dialect(sample, wanted, str(path))
    tables = _tables(path, dialect)
    first, with_commas = next(tables), []
    if dialect.separator == ";":  # what spreadsheets use where the comma is taken
        texts = dialect.names[dialect.url_position], find_column(dialect.names, CAPTION_NAMES)
        with_commas = [name for name in dialect.names if name not in texts and has_decimal_commas(first[name])]
    for table in chain([first], tables):
        yield with_decimal_points(table, with_commas)


def _tables(path: Path, dialect: Dialect) -> Iterator[pa.Table]:
    waiting, to_skip = pa.array([], pa.string()), dialect.lines_before_rows
    for block in line_blocks(path):
        lines, to_skip = pa.concat_arrays([waiting, block[to_skip:]]), max(0, to_skip - len(block))
        # The last lines wait for the next block, in case a cell runs on into it.
        table, used = parse_lines(lines, max(0, len(lines) - MAX_LINES_IN_ROW), dialect)
        waiting = lines[used:]
        if len(table):
            yield table
    yield parse_lines(waiting, len(waiting), dialect)[0]


def parse_lines(lines: pa.Array, count: int, dialect: Dialect) -> tuple[pa.Table, int]:
    """The rows that start in the first `count` lines, and how many lines they take up."""
    own = lines[:count]
    blank = pc.match_substring_regex(own, r'^(?:[\s\x{a0},;|]|"")*$').to_numpy(zero_copy_only=False)
    if dialect.separator is None:
        urls = pc.replace_substring_regex(own.filter(~blank), r'^\s*"(.*)"\s*$', r"\1")
        return pa.table([urls], names=dialect.names), count
    simple = pc.match_substring_regex(own, _simple_line(dialect)).to_numpy(zero_copy_only=False) & ~blank
    starts, rows, used, is_valid_csv = [], [], 0, cache(partial(_is_valid_csv, lines, count, dialect))
    for start in np.flatnonzero(~simple & ~blank).tolist():
        if start >= used:
            cells, used = _settle_row(lines, start, dialect, is_valid_csv)
            simple[start:used] = False
            starts.append(start)
            rows.append(cells)
    table = _parse_simple(own.filter(simple), dialect)
    if rows:
        columns = [pa.array(column, pa.string()) for column in zip(*rows, strict=True)]
        table = pa.concat_tables([table, pa.table(columns, schema=table.schema)])
        table = table.take(np.argsort(np.concatenate([np.flatnonzero(simple), starts])))
    if dialect.spaced:
        table = pa.table([pc.utf8_ltrim(column, " ") for column in table.columns], schema=table.schema)
    # Files joined with `cat` repeat their header.
    name = dialect.names[dialect.url_position]
    return table.filter(pc.not_equal(table[name], name).fill_null(True)), max(used, count)


def _simple_line(dialect: Dialect) -> str:
    separator = re.escape(dialect.separator or "").replace("\\\t", "\t")
    cell = f'(?:"(?:[^"]|"")*"| *(?:[^" {separator}][^{separator}]*)?)'
    return "^" + separator.join([cell] * len(dialect.names)) + "$"


def _parse_simple(lines: pa.Array, dialect: Dialect) -> pa.Table:
    types = dict.fromkeys(dialect.names, pa.string())
    table = pa.schema(types).empty_table()
    if len(lines):
        text = pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")[0].as_buffer()
        table = pyarrow.csv.read_csv(
            pa.BufferReader(text),
            pyarrow.csv.ReadOptions(column_names=dialect.names, block_size=text.size + 1, use_threads=False),
            pyarrow.csv.ParseOptions(delimiter=dialect.separator),
            pyarrow.csv.ConvertOptions(column_types=types),
        )
    return table.append_column(PROBLEM, pa.nulls(len(table), pa.string()))


def _settle_row(
    lines: pa.Array, start: int, dialect: Dialect, is_valid_csv: Callable[[], bool]
) -> tuple[list[str | None], int]:
    """A row's cells and its problem, if any, and the line after it."""
    separator, width = dialect.separator or "", len(dialect.names)
    line = lines[start].as_py()
    if joined := _row_over_several_lines(lines, start, dialect, is_valid_csv):
        return [*joined[0], None], joined[1]
    cells = _fitted(split_cells(line, separator), width)
    literal = line.split(separator)
    if len(literal) == width and len(split_cells(line, separator)) < width:
        cells = literal  # what looked like one quoted cell was two stray quotes
    if len(cells) == width:
        return [*cells, None], start + 1
    problem = f"{len(cells)} cells where {width} are expected; quote a cell that holds {separator!r}: {line}"
    return [*cells[:width], problem[:300]], start + 1


def _row_over_several_lines(
    lines: pa.Array, start: int, dialect: Dialect, is_valid_csv: Callable[[], bool]
) -> tuple[list[str], int] | None:
    """A quoted cell may hold line breaks, but only in valid CSV may it hold a line that looks like a row."""
    separator, width = dialect.separator or "", len(dialect.names)
    text = lines[start].as_py()
    if not _opens_cell(text, separator):
        return None
    rows_seen = int(_is_row(text, dialect))
    for end in range(start + 1, min(len(lines), start + MAX_LINES_IN_ROW)):
        line = lines[end].as_py()
        rows_seen += _is_row(line, dialect)
        if rows_seen > 1 and not is_valid_csv():
            return None
        text += "\n" + line
        if '"' in line and not _opens_cell(text, separator):
            cells = _fitted(split_cells(text, separator), width)
            return (cells, end + 1) if len(cells) == width and _breaks_are_quoted(text, separator) else None
    return None


def _is_valid_csv(lines: pa.Array, count: int, dialect: Dialect) -> bool:
    """Whether the rows that start in the first `count` lines follow RFC 4180. TSV is seldom quoted."""
    if dialect.separator == "\t":
        return False
    separator, text = re.escape(dialect.separator or ""), "\n".join([*lines.to_pylist(), ""])
    cell = rf'(?:"(?:[^"]++|"")*+"|[^"{separator}\n]*+)'
    valid = re.match(rf"(?:{cell}(?:{separator}{cell}){{{len(dialect.names) - 1},}}+\n|\n)*+", text)
    return valid is not None and valid[0].count("\n") >= count


def _opens_cell(text: str, separator: str) -> bool:
    """Whether `text` ends inside a quoted cell."""
    escaped = re.escape(separator)
    closed = rf'(?: *+"(?:[^"]++|"")*+" *+| *+(?!")[^{escaped}\n]*+){escaped}'
    return bool(re.fullmatch(rf'(?:{closed})*+ *+"(?:[^"]++|"")*+', text))


def _breaks_are_quoted(text: str, separator: str) -> bool:
    escaped = re.escape(separator)
    cell = rf'(?: *+"(?:[^"]++|"")*+" *+(?={escaped}|\Z)|[^{escaped}\n]*+)'
    return bool(re.fullmatch(rf"{cell}(?:{escaped}{cell})*+", text))


def _is_row(line: str, dialect: Dialect) -> bool:
    cells = line.split(dialect.separator)
    if len(cells) < len(dialect.names):
        return False
    # Separators inside a caption shift the columns after it, so count from both ends.
    return is_locator(cells[dialect.url_position]) or is_locator(cells[dialect.url_position - len(dialect.names)])


def _fitted(cells: list[str], width: int) -> list[str]:
    """Spreadsheets add empty cells at the end of a row, and people leave them out."""
    return cells if any(cell.strip() for cell in cells[width:]) else (cells + [""] * width)[:width]
