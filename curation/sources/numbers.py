"""Numbers in columns of text, as spreadsheets and statistics programs write them."""

from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

from pairsift.curation.io.tables import with_columns

_NUMBER = r"^[-+]?(0|[1-9]\d*|\d*\.\d+)(e[-+]?\d+)?$"
_NO_VALUE = ("", "na", "n/a", "#n/a", "null", "none", r"\n")
_WITH_COMMA, _THOUSANDS = r"(?i)^(\s*[-+]?\d+),(\d+(?:e[-+]?\d+)?\s*)$", r"^[-+]?[1-9]\d{0,2},\d{3}$"
_ROWS_TRIED = 2000


def holds_numbers(column: pa.ChunkedArray) -> bool:
    """Whether its first values mostly are."""
    return (pc.mean(pc.match_substring_regex(_values(column[:_ROWS_TRIED]), _NUMBER)).as_py() or 0) >= 0.7


def typed(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """As numbers, or true and false, if all its values are. Blank cells are null."""
    cells = _values(column)
    for pattern, kind in (
        (r"^(0|-?[1-9]\d{0,17})$", pa.int64()),
        (r"^-?\d+$", pa.string()),  # long ids, which a float would round
        (_NUMBER + "|^nan$", pa.float64()),
        ("^(true|false)$", pa.bool_()),
    ):
        if pc.all(pc.match_substring_regex(cells, pattern)).as_py():
            return cells.cast(kind)
    return pc.if_else(pc.equal(pc.utf8_trim_whitespace(column), ""), None, column)


def has_decimal_commas(column: pa.ChunkedArray) -> bool:
    """`1,500` alone does not tell, as it may be fifteen hundred."""
    cells = _values(column[:_ROWS_TRIED])
    telling = pc.and_not(pc.match_substring_regex(cells, _WITH_COMMA), pc.match_substring_regex(cells, _THOUSANDS))
    return bool(pc.any(telling).as_py()) and holds_numbers(_pointed(cells))


def with_decimal_points(table: pa.Table, names: Iterable[str]) -> pa.Table:
    return with_columns(table, **{name: _pointed(table[name]) for name in names})


def _pointed(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.replace_substring_regex(column, _WITH_COMMA, r"\1.\2")


def _values(column: pa.ChunkedArray) -> pa.ChunkedArray:
    cells = pc.utf8_lower(pc.utf8_trim_whitespace(column))
    return pc.if_else(pc.is_in(cells, pa.array(_NO_VALUE)), None, cells)
