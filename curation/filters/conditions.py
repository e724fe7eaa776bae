"""The condition language: DuckDB expressions, in which an input's columns also go by their own names."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import duckdb
import pyarrow as pa

from pairsift.curation.io.sql import quoted
from pairsift.schemas.errors import PairsiftError, first_line
from pairsift.schemas.tables import SOURCE_PREFIX

# For each input, the names that it gave to the columns that are stored as `url` and `caption`.
Roles = Sequence[Mapping[str, str | None]]
ROW_ID = "_row_id"
HOST = r"lower(regexp_extract(url, '^(?i)https?://(?:[^/?#]*@)?(\[[^\]]*\]|[^/?#:]*)', 1))"


def own_names(columns: Collection[str], roles: Roles) -> dict[str, str]:
    """The further names of `columns`, each with the column that it stands for. They never hide a column."""
    names = {own.lower(): role for of_input in roles for role, own in of_input.items() if own}
    names |= {name.removeprefix(SOURCE_PREFIX): name for name in columns if name.startswith(SOURCE_PREFIX)}
    return {name: column for name, column in names.items() if name and name not in (*columns, ROW_ID)}


def further_names(columns: Collection[str], roles: Roles) -> dict[str, str]:
    """As `own_names` gives them, and `host`, each with its SQL."""
    names = {name: quoted(column) for name, column in own_names(columns, roles).items()}
    return names if "host" in columns or "url" not in columns else {"host": HOST} | names


def select_list(columns: Iterable[str], further: Mapping[str, str]) -> str:
    return ", ".join([*map(quoted, columns), *(f"{sql} AS {quoted(name)}" for name, sql in further.items())])


def is_named_in(name: str, sql: str) -> bool:
    return bool(re.search(rf"(?<!\w){re.escape(name)}(?!\w)", sql.lower()))


def numbers_from_text(schema: pa.Schema, numeric_text_columns: Collection[str]) -> str:
    """SQL for all columns. A text list's cells are stored as written, and compared as numbers where they are."""
    names = [quoted(field.name) for field in schema if field.name in numeric_text_columns and field.type == pa.string()]
    return f"* REPLACE ({', '.join(f'try_cast({name} AS DOUBLE) AS {name}' for name in names)})" if names else "*"


@contextmanager
def rows_where(
    connection: duckdb.DuckDBPyConnection,
    rows: str,
    roles: Roles,
    condition: str | None,
    wanted: str = ROW_ID,
    option: str = "--where",
) -> Iterator[duckdb.DuckDBPyRelation]:
    """The columns `wanted` of the rows that meet a condition. `rows` is SQL for a table with the column `row_id`.

    DuckDB is lazy, so read the result inside the block, where its errors become messages about the condition.
    """
    columns = [name for name in connection.sql(f"FROM {rows}").columns if name != "row_id"]
    further = further_names(columns, roles)
    try:
        duckdb.SQLExpression(condition := condition or "true")  # raises unless it is one expression
        yield connection.sql(f"""
            WITH pairs AS NOT MATERIALIZED (SELECT row_id AS {ROW_ID}, {select_list(columns, further)} FROM {rows})
            SELECT {wanted} FROM pairs WHERE ({condition}
            )""")
    except (duckdb.Error, pa.ArrowException) as error:
        if "image_embedding" not in columns and "name score does not exist" in str(error):
            raise PairsiftError("--where cannot use score() before the images are embedded. Use `select`.") from None
        shortest = {own: name for name, own in own_names(columns, roles).items() if own.startswith(SOURCE_PREFIX)}
        names = ", ".join(shortest.get(name, name) for name in columns)
        raise PairsiftError(f"{option} does not work: {first_line(error)}. The columns are {names}.") from None


def as_expression(given: str, columns: Collection[str]) -> str:
    """An option that takes a column or SQL. A column's name may hold spaces."""
    return quoted(given) if {given.lower(), SOURCE_PREFIX + given.lower()} & set(columns) else f"({given}\n)"
