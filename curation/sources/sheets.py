"""Small tables that people type or save from a spreadsheet: takedown lists and answers."""

import csv
import io
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import pyarrow as pa

from pairsift.curation.io.errors import reading
from pairsift.curation.io.parquet import read_parquet
from pairsift.curation.io.tables import as_text
from pairsift.curation.io.text_lines import line_blocks
from pairsift.curation.sources.columns import plain_name
from pairsift.curation.sources.dialect import MAX_TITLE_LINES, find_header, is_url
from pairsift.schemas.errors import PairsiftError

MAX_SHEET_BYTES = 1_000_000_000
_COMMENT, _SEPARATOR, _SEPARATOR_IN_URL = re.compile(r"\s+#"), re.compile(r"[\n\t,;]"), re.compile(r"[\n\t]|[,;] ")
_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r]")


def as_cell(value: object) -> object:
    """Untrusted text, which a spreadsheet must not run."""
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def read_lines(path: Path) -> list[str]:
    with reading(path):
        if path.stat().st_size > MAX_SHEET_BYTES:
            raise PairsiftError(f"{path} is over {MAX_SHEET_BYTES:,} bytes. Split it.")
        lines = [line for block in line_blocks(path) for line in block.to_pylist()]
        if lines and "\0" in lines[0]:
            raise UnicodeError
    return lines


def find_records(lines: Sequence[str], wanted: Collection[str], path: Path) -> list[dict[str, str]] | None:
    """The rows under the line that names most of `wanted`, keyed by plain names. None if no line names any."""
    names = set(map(plain_name, wanted))
    found = find_header(enumerate(lines[:MAX_TITLE_LINES]), lambda cells: len(names & set(map(plain_name, cells))))
    if found is None:
        return None
    header, body = list(map(plain_name, found.cells)), io.StringIO("\n".join(lines[found.line + 1 :]))
    separator = found.separator if len(header) > 1 else "\t"  # a comma in a URL is then no separator
    csv.field_size_limit(MAX_SHEET_BYTES)
    try:
        rows = [[cell.strip() for cell in row] for row in csv.reader(body, delimiter=separator, skipinitialspace=True)]
    except csv.Error as error:
        raise PairsiftError(f"Cannot read {path} as a table ({error}). Save it as CSV.") from None
    rows = [row for row in rows if any(row) and not _repeats_header(row, header)]
    return [dict(zip(header, row + [""] * len(header), strict=False)) for row in rows]


def _repeats_header(row: list[str], header: list[str]) -> bool:
    """As in files joined end to end. An ordinary row is told apart by its first cell."""
    return len(row) == len(header) and all(plain_name(cell) == name for cell, name in zip(row, header, strict=True))


def read_listed(path: Path, columns: Collection[str], also: Collection[str] = ()) -> list[dict[str, str]]:
    """A table's filled cells under `columns` and `also`, by plain names. A plain list's lines have the name ""."""
    wanted, names = set(map(plain_name, columns)), set(map(plain_name, [*columns, *also]))
    records: Sequence[Mapping[str, str | None]] | None
    if path.suffix.lower() == ".parquet":
        with reading(path):
            records = [record for table in read_parquet(path) for record in _text_records(table, names)]
    else:
        lines = [line for line in read_lines(path) if not line.lstrip().startswith("#")]
        if (records := find_records(lines, columns, path)) is None:
            records = [{"": _COMMENT.split(line)[0].strip(" \t,;\"'\xa0")} for line in lines]
            wanted = names = {""}
    rows = [
        {name: cell.strip() for name, cell in each.items() if name in names and cell and cell.strip()}
        for each in records
    ]
    rows = [row for row in rows if not wanted.isdisjoint(row)]
    for cell in (cell for row in rows for name, cell in row.items() if name in wanted):
        if _SEPARATOR.search(cell) and (not is_url(cell) or _SEPARATOR_IN_URL.search(cell)):
            raise PairsiftError(
                f"{path} has several values in {cell[:80]!r}. Write one on each line, or add a header such as `url`."
            )
    if not rows:
        raise PairsiftError(f"{path} lists nothing. Write one entry on each line, or name a column {min(columns)}.")
    return rows


def _text_records(table: pa.Table, names: Collection[str]) -> list[dict[str, str | None]]:
    chosen = {plain_name(name): as_text(table[name]) for name in table.column_names if plain_name(name) in names}
    records: list[dict[str, str | None]] = pa.table(chosen).to_pylist()
    return records
