"""From the page's filters to the condition language. Names must be a dataset's, and values stay values."""

import re
from datetime import datetime
from functools import cache
from typing import NamedTuple

import pyarrow as pa

from pairsift.curation.filters.conditions import own_names
from pairsift.curation.io.sql import connect_sealed, quoted, quoted_text
from pairsift.curation.store.snapshot import Snapshot
from pairsift.curation.store.views import roles_of
from pairsift.schemas.browsing import Filter, Kind
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.tables import EMBEDDINGS, SOURCE_PREFIX

_NUMBER = re.compile(r"-?(\d{1,30}(\.\d{0,30})?|\.\d{1,30})(e[-+]?\d{1,2})?", re.ASCII | re.IGNORECASE)
_UNPRINTABLE = re.compile(r"([\x00-\x1f\x7f-\x9f])")


class Column(NamedTuple):
    name: str
    kind: Kind
    # Its values as that kind.
    sql: str


def columns_of(dataset: Snapshot) -> dict[str, Column]:
    """Every column but the embeddings, by its shortest name."""
    names = dataset.schema.names
    further = own_names(names, roles_of(dataset))
    shortest = {stored: name for name, stored in further.items() if stored.startswith(SOURCE_PREFIX)}
    numeric = {name for record in dataset.manifest.inputs for name in record.numeric_text_columns}
    types = {
        shortest.get(own.name, own.name): pa.float64() if own.name in numeric and own.type == pa.string() else own.type
        for own in dataset.schema
        if own.name not in EMBEDDINGS
    }
    return {name: _column(name, kind) for name, kind in (types | {"host": types.get("host", pa.string())}).items()}


def as_condition(given: Filter, column: Column) -> str:
    if given.test in ("is empty", "is filled"):
        value = f"nullif({column.sql}, '')" if column.kind == "text" else column.sql
        return f"{value} IS {'NULL' if given.test == 'is empty' else 'NOT NULL'}"
    if given.test in ("contains", "lacks"):
        text = column.sql if column.kind == "text" else f"{column.sql}::TEXT"
        contains = f"contains(lower({text}), lower({text_literal(given.value)}))"
        return contains if given.test == "contains" else f"{contains} IS NOT TRUE"
    test = "IS DISTINCT FROM" if given.test == "!=" else given.test  # hiding one value does not hide the nulls
    return f"{column.sql} {test} {_literal(given.value, column)}"


def text_literal(text: str) -> str:
    """Control characters are spelt out, since the condition is pasted into a terminal."""
    parts = _UNPRINTABLE.split(text)
    joined = " || ".join(f"chr({ord(part)})" if n % 2 else quoted_text(part) for n, part in enumerate(parts))
    return joined if len(parts) == 1 else f"({joined})"


def _literal(value: str, column: Column) -> str:
    if column.kind == "text":
        return text_literal(value)
    if column.kind == "number":
        if not _NUMBER.fullmatch(value := value.strip()):
            raise PairsiftError(f"{column.name} needs a number, such as 0.25.")
        return value
    try:
        return quoted_text(str(datetime.fromisoformat(value.strip())).removesuffix(" 00:00:00"))
    except ValueError:
        raise PairsiftError(f"{column.name} needs a date, such as 2024-05-31 or 2024-05-31 14:00.") from None


def _column(name: str, kind: pa.DataType) -> Column:
    sql = name if re.fullmatch("[a-z_][a-z0-9_]*", name) and name not in _keywords() else quoted(name)
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        return Column(name, "number", sql)
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return Column(name, "time", sql if kind == pa.timestamp("us") else f"{sql}::TIMESTAMP")
    return Column(name, "text", sql if kind in (pa.string(), pa.large_string()) else f"{sql}::TEXT")


@cache
def _keywords() -> set[str]:
    with connect_sealed() as connection:
        query = "SELECT keyword_name FROM duckdb_keywords() WHERE keyword_category != 'unreserved'"
        return {word for (word,) in connection.sql(query).fetchall()}
