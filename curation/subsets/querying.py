"""The user's own queries and scans, streamed."""

import csv
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

from pairsift.curation.encoders.phrases import phrase_embedder
from pairsift.curation.filters.conditions import further_names, is_named_in, rows_where, select_list
from pairsift.curation.io.atomic import atomic_write
from pairsift.curation.sources.sheets import as_cell
from pairsift.curation.store.snapshot import Snapshot
from pairsift.curation.store.views import open_views, roles_of
from pairsift.schemas.errors import PairsiftError, first_line
from pairsift.schemas.gallery_options import QueryModelOptions

_BATCH_ROWS = 20_000


@contextmanager
def run_query(dataset: Snapshot, query: str, options: QueryModelOptions) -> Iterator[pa.RecordBatchReader]:
    if not query.strip(" \n\t;"):
        raise PairsiftError("The query is empty. Try: SELECT count(*) FROM pairs")
    with open_views(dataset, phrase_embedder(dataset.model, options), dataset.added.values()) as connection:
        try:
            result = None  # as it stays after a statement such as COPY
            for statement in connection.extract_statements(query):
                result = _bind(connection, dataset, statement.query)
            yield pa.table({}).to_reader() if result is None else result.to_arrow_reader(_BATCH_ROWS)
        except (duckdb.Error, pa.ArrowException) as error:
            raise PairsiftError(f"The query does not work: {first_line(error)}") from None


def _bind(connection: duckdb.DuckDBPyConnection, dataset: Snapshot, statement: str) -> duckdb.DuckDBPyRelation | None:
    """The views gain an input's own column names only if the statement needs them, or `*` would list each twice."""
    with suppress(duckdb.BinderException):
        return connection.sql(statement)
    for view in ("pairs", "rejects"):
        columns = connection.sql(f"FROM wide_{view}").columns[:-1]
        named = {
            name: sql for name, sql in further_names(columns, roles_of(dataset)).items() if is_named_in(name, statement)
        }
        connection.execute(f"CREATE OR REPLACE VIEW {view} AS SELECT {select_list(columns, named)} FROM wide_{view}")
    return connection.sql(statement)


def scan_rows(
    dataset: Snapshot,
    part: str,
    columns: Sequence[str] | None,
    where: str | None,
    options: QueryModelOptions,
) -> pa.RecordBatchReader:
    """Rows in their stored order. A mistake in `columns` or `where` is raised now, before any row is read."""

    def schema_and_batches() -> Iterator[Any]:
        with open_views(dataset, phrase_embedder(dataset.model, options), dataset.added.values()) as connection:
            stored = connection.sql(f"FROM {part}").columns
            known = {*stored, *further_names(stored, roles_of(dataset))}
            if unknown := [name for name in columns or () if name.lower() not in known]:
                raise PairsiftError(f"There is no column {unknown[0]!r}. The columns are {', '.join(stored)}.")
            wanted = select_list(columns or stored, {})
            with rows_where(connection, f"wide_{part}", roles_of(dataset), where, wanted) as rows:
                yield (reader := rows.to_arrow_reader(_BATCH_ROWS)).schema
                yield from reader

    stream = schema_and_batches()
    return pa.RecordBatchReader.from_batches(next(stream), stream)


def save(rows: pa.RecordBatchReader, path: Path) -> int:
    """As Parquet, or as a CSV that is safe to open in a spreadsheet. Returns the number of rows."""
    if path.suffix.lower() not in (".parquet", ".csv") or path.exists():
        raise PairsiftError(f"Cannot write {path}. Name a new .parquet or .csv file.")
    count = 0
    with atomic_write(path) as temporary:
        if path.suffix.lower() == ".parquet":
            with pq.ParquetWriter(temporary, rows.schema, compression="zstd") as writer:
                for batch in rows:
                    writer.write_batch(batch)
                    count += len(batch)
            return count
        with temporary.open("w", newline="", encoding="utf-8-sig") as file:
            sheet = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
            sheet.writerow(map(as_cell, rows.schema.names))
            for batch in rows:
                sheet.writerows(zip(*(map(as_cell, column.to_pylist()) for column in batch.columns), strict=True))
                count += len(batch)
    return count
