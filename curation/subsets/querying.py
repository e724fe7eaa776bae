"""`sql`: the user's own query, streamed."""

import csv
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

from pairsift.curation.encoders.phrases import phrase_embedder
from pairsift.curation.io.files import atomic_write
from pairsift.curation.sources.sheets import as_cell
from pairsift.curation.store.snapshot import Snapshot
from pairsift.curation.store.views import open_views
from pairsift.schemas.errors import PairsiftError, first_line
from pairsift.schemas.gallery_options import QueryModelOptions


@contextmanager
def rows_of(dataset: Snapshot, query: str, options: QueryModelOptions) -> Iterator[pa.RecordBatchReader]:
    if not query.strip(" \n\t;"):
        raise PairsiftError("The query is empty. Try: SELECT count(*) FROM pairs")
    with open_views(dataset, phrase_embedder(dataset.model, options)) as connection:
        try:
            result = connection.sql(query)  # None for a statement, such as COPY
            yield pa.table({}).to_reader() if result is None else result.to_arrow_reader(20_000)
        except (duckdb.Error, pa.ArrowException) as error:
            raise PairsiftError(f"The query does not work: {first_line(error)}") from None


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
